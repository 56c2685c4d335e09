//! A progress bar on the terminal while pieces are being computed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::memory::PerProcess;

/// No bar is shown for work that ends sooner than this.
const DELAY: Duration = Duration::from_secs(1);

pub(super) struct StepProgress {
    name: String,
    rows: u64,
    done: AtomicU64,
    /// The bar, and the time at which the first piece was computed.
    bar: PerProcess<(Instant, ProgressBar)>,
}

impl StepProgress {
    pub fn new(description: &str, rows: u64) -> Self {
        let name = description.split('(').next().unwrap_or_default().to_owned();
        Self { name, rows, done: AtomicU64::new(0), bar: PerProcess::new() }
    }

    /// Counts finished rows, whichever process computed them.
    pub fn advance(&self, rows: u64) {
        if self.done.fetch_add(rows, Relaxed) + rows == self.rows
            && let Ok((_, bar)) = self.bar()
        {
            bar.finish_and_clear();
        }
    }

    pub fn show(&self) {
        if let Ok((start, bar)) = self.bar()
            && start.elapsed() > DELAY
            && !bar.is_finished()
        {
            bar.set_position(self.done.load(Relaxed));
        }
    }

    fn bar(&self) -> crate::Result<&(Instant, ProgressBar)> {
        self.bar.get_or_make(|| {
            // The ranks of one machine share a terminal.
            let is_first_rank = std::env::var_os("LOCAL_RANK").is_none_or(|rank| rank == "0");
            let bar = if is_first_rank { ProgressBar::new(self.rows) } else { ProgressBar::hidden() };
            let style = ProgressStyle::with_template("{prefix} {wide_bar} {human_pos}/{human_len} rows, {eta} left");
            let bar = bar.with_style(style.expect("the template is valid")).with_prefix(self.name.clone());
            Ok((Instant::now(), bar.with_finish(ProgressFinish::AndClear)))
        })
    }
}
