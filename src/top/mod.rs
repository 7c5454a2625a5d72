//! The live view. `app` and `keys` decide, `draw` shows, and `reader` looks at the store on a thread of its own, so
//! that a key never waits for a large batch to be read.

mod app;
mod draw;
mod footer;
mod header;
mod keys;
mod lines;
mod messages;
mod pager;
mod reader;
mod screen;
mod snapshot;
#[cfg(test)]
mod tests;

use std::{io, time::Duration};

use app::App;
use crossbeam_channel::{Sender, unbounded};
use jiff::Timestamp;
use messages::{Action, Effect, Input};
use pi_actors::{BatchId, Client, Error, ErrorCode, QueueControl};
use reader::Reader;
use screen::Screen;
pub(crate) use screen::is_possible;
use signal_hook::consts::{SIGCONT, SIGTSTP};

use crate::{args::Global, exit::Exit, render::CommandHints};

/// The screen is drawn at least this often, because its clocks count seconds.
const TICK: Duration = Duration::from_secs(1);

/// Shows the live view of a batch, until the user quits or a signal arrives.
pub(crate) fn top(global: &Global, client: &Client, batch: BatchId) -> Result<Exit, Error> {
    let (inputs, arriving) = unbounded();
    let mut reader = Reader::new(client.clone(), batch);
    let mut app = App::new(reader.snapshot()?);
    let requests = reader.spawn(inputs.clone());
    let mut run = || -> io::Result<Exit> {
        let mut screen = Screen::take(&inputs)?;
        while screen.is_taken() {
            screen.draw(|frame| draw::draw(frame, &mut app, Timestamp::now()))?;
            for input in arriving.recv_timeout(TICK).into_iter().chain(arriving.try_iter()) {
                let effect = match input {
                    Input::Signal(SIGTSTP) => Some(Effect::Suspend),
                    Input::Signal(SIGCONT) => {
                        screen.take_again()?;
                        None
                    }
                    Input::Signal(number) => return Ok(Exit::Signal(number)),
                    Input::TerminalLost(cause) => return Err(cause),
                    other => app.take(other),
                };
                match effect {
                    Some(Effect::Quit) => return Ok(Exit::Success),
                    Some(Effect::Suspend) => screen.suspend()?,
                    Some(Effect::Read(request)) => {
                        let _ = requests.send(request);
                    }
                    Some(Effect::Act(action)) => act(global, client, &app.snapshot.batch.batch_id, action, &inputs),
                    None => {}
                }
            }
        }
        Err(io::Error::other("one of its threads failed"))
    };
    run().map_err(|cause| Error::new(ErrorCode::Io, format!("the live view cannot go on: {cause}")))
}

/// Sends an action. A supervisor may be slow to answer, so the answer comes back as an input.
fn act(global: &Global, client: &Client, batch: &BatchId, action: Action, inputs: &Sender<Input>) {
    let reply = match &action {
        Action::Answer(job, text) => client.answer(batch, job.as_str(), text),
        Action::Steer(job, text) => client.steer(batch, job.as_str(), text),
        Action::Accept(job) => client.accept(batch, &[job.as_str()]),
        Action::Cancel(job) => client.cancel(batch, job.as_str()),
        Action::Retry(job) => client.queue(batch, QueueControl::Retry(vec![job.to_string()])),
        Action::Revise(job, text) => client.revise(batch, &[job.as_str()], text),
        Action::Reject(job) => client.reject(batch, job.as_str()),
        Action::Sync => client.queue(batch, QueueControl::Sync),
        Action::Pause => client.queue(batch, QueueControl::Pause),
        Action::Start => client.queue(batch, QueueControl::Start),
    };
    let hints = CommandHints::new(global, batch);
    let inputs = inputs.clone();
    std::thread::spawn(move || {
        let outcome = reply.wait().map(|delivery| hints.delivered(delivery));
        let _ = inputs.send(Input::Acted(action, outcome));
    });
}
