//! The steps of a pipeline. Each adds to the plan, and none but `pivot` reads a row.

mod aggregate;
mod columns;
mod combine;
mod reshape;
mod rows;
mod sql;
mod window;

use headwater_spec::{Result, pipeline::Transform};

pub(crate) use self::window::over;
use crate::{Frame, Planner};

trait Step {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame>;
}

impl Planner<'_> {
    pub fn apply(&mut self, frame: Frame, transform: &Transform) -> Result<Frame> {
        let step: &dyn Step = match transform {
            Transform::Select(step) => step,
            Transform::Rename(step) => step,
            Transform::Filter(step) => step,
            Transform::DeriveColumn(step) => step,
            Transform::Cast(step) => step,
            Transform::FillNull(step) => step,
            Transform::Dedup(step) => step,
            Transform::Sort(step) => step,
            Transform::Limit(step) => step,
            Transform::Join(step) => step,
            Transform::Union(step) => step,
            Transform::Aggregate(step) => step,
            Transform::Window(step) => step,
            Transform::Pivot(step) => step,
            Transform::Unpivot(step) => step,
            Transform::HashKey(step) => step,
            Transform::Coalesce(step) => step,
            Transform::Sql(step) => step,
        };
        step.apply(frame, self)
    }
}
