//! Telling a caller how far a load has come.

use crate::engine::plan::Plan;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// A callback that receives the progress of a load.
#[derive(Clone)]
pub struct Progress(Arc<dyn Fn(u64, u64) + Send + Sync>);

impl Progress {
    /// `report` gets the work done and its total, in rising order from none to all of it. A load
    /// that needs no preprocessing does not call it.
    pub fn new(report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self(Arc::new(report))
    }

    /// Reports the start, and gives a function to call for each element whose cells are written.
    pub(super) fn counter(progress: &Option<Self>, plans: &[Plan]) -> impl Fn() + use<> {
        let progress = progress.clone().filter(|_| plans[0].scheme().preprocesses());
        let elements = |plan: &Plan| (plan.shape.elements() * plan.grid.copies) as u64;
        let (done, total) = (Mutex::new(0), plans.iter().map(elements).sum());
        progress.iter().for_each(|Self(report)| report(0, total));
        move || {
            if let Some(Self(report)) = &progress {
                let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
                *done += 1;
                report(*done, total);
            }
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Progress")
    }
}
