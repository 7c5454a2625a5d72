//! `queue`

use crate::exit::Outcome;
use pi_actors::QueueControl;

use super::{control::control, run::read_plan};
use crate::args::{Global, QueueCommand, Which};

pub(super) fn queue(global: &Global, which: &Which, command: QueueCommand) -> Outcome {
    let wanted = match command {
        QueueCommand::Pause => QueueControl::Pause,
        QueueCommand::Stop => QueueControl::Stop,
        QueueCommand::Start => QueueControl::Start,
        QueueCommand::Retry(named) => QueueControl::Retry(named.ids),
        QueueCommand::Recheck(named) => QueueControl::Recheck(named.ids),
        QueueCommand::Rerun(named) => QueueControl::Rerun(named.ids),
        QueueCommand::Unpark(named) => QueueControl::Unpark(named.ids),
        QueueCommand::Next(named) => QueueControl::Next(named.ids),
        QueueCommand::Add { file } => QueueControl::Add(read_plan(&file, &global.settings()?)?),
        QueueCommand::Parallel { ceiling } => QueueControl::Parallel(ceiling),
    };
    control(global, which, |client, batch| client.queue(batch, wanted))
}
