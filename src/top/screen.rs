//! Takes the terminal, and gives it back whatever happens: on return, on a signal, on a panic and on Ctrl-Z.

use std::{
    io::{self, IsTerminal},
    mem::ManuallyDrop,
    sync::atomic::{AtomicBool, Ordering},
};

use crossbeam_channel::Sender;
use ratatui::{
    DefaultTerminal, Frame, Terminal,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        event::{self, DisableBracketedPaste, EnableBracketedPaste},
        execute,
        terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode},
    },
    style::Color,
};
use signal_hook::{
    consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP},
    iterator::Signals,
};

use super::messages::Input;

/// Whether the view has the terminal. It is a static so that the panic hook can reach it.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Whether stdin and stdout are a terminal that can show the live view.
pub(crate) fn is_possible() -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// The terminal, while the view has it. It is never dropped, because ratatui's own
/// `restore` and `Drop` print when they fail, and so panic once the terminal has hung up.
pub(super) struct Screen(ManuallyDrop<DefaultTerminal>);

impl Screen {
    /// Takes the terminal. From then on, keys and signals arrive as inputs.
    pub(super) fn take(inputs: &Sender<Input>) -> io::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT])?;
        let signalled = inputs.clone();
        std::thread::spawn(move || {
            for number in &mut signals {
                if signalled.send(Input::Signal(number)).is_err() {
                    return;
                }
            }
        });
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report_panic(panic);
        }));
        let mut screen = Self(ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?));
        screen.take_again()?;
        // On a terminal that has hung up, `read` never returns. So it must not be the main thread that calls it.
        let typed = inputs.clone();
        std::thread::spawn(move || {
            loop {
                let input = event::read().map_or_else(Input::TerminalLost, Input::Terminal);
                if typed.send(input).is_err() {
                    return;
                }
            }
        });
        Ok(screen)
    }

    /// Sets the terminal up afresh. While the process was stopped, a shell may have changed the modes and written on
    /// the screen.
    pub(super) fn take_again(&mut self) -> io::Result<()> {
        give_back();
        IS_TAKEN.store(true, Ordering::SeqCst);
        enable_raw_mode()?;
        execute!(
            io::stdout(),
            EnterAlternateScreen,
            EnableBracketedPaste,
            Clear(ClearType::All)
        )?;
        // Swapping makes ratatui forget the last frame, so the next is drawn whole.
        self.0.swap_buffers();
        Ok(())
    }

    /// Stops the process, as Ctrl-Z does, and returns when it is continued.
    pub(super) fn suspend(&mut self) -> io::Result<()> {
        give_back();
        signal_hook::low_level::emulate_default_handler(SIGTSTP)?;
        self.take_again()
    }

    /// Whether the view still has the terminal. A panic on any thread gives it back.
    pub(super) fn is_taken(&self) -> bool {
        IS_TAKEN.load(Ordering::SeqCst)
    }

    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        let drawn = self.0.draw(|frame| {
            draw(frame);
            // Under NO_COLOR crossterm writes a reset in place of each colour, which would take the highlight with it.
            if !console::colors_enabled() {
                for cell in &mut frame.buffer_mut().content {
                    cell.fg = Color::Reset;
                }
            }
        });
        drawn.map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

/// Restores the terminal's modes and its main screen, if the view has it.
fn give_back() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        let _ = disable_raw_mode();
        let _ = execute!(io::stdout(), DisableBracketedPaste, LeaveAlternateScreen, Show);
    }
}
