//! What waits for what.

use crate::Error;

/// One piece of work. The numbers are the positions of other tasks.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// It is skipped unless these succeed.
    pub needs: Vec<usize>,
    /// It waits for these, however they end.
    pub after: Vec<usize>,
}

impl Task {
    pub fn waits_for(&self) -> impl Iterator<Item = usize> {
        self.needs.iter().chain(&self.after).copied()
    }
}

/// The tasks by depth and then by position, or else a cycle.
pub fn order(tasks: &[Task]) -> Result<Vec<usize>, Vec<usize>> {
    let (mut order, mut is_placed) = (Vec::new(), vec![false; tasks.len()]);
    while let Some(first) = is_placed.iter().position(|placed| !placed) {
        let blocker = |task: usize| tasks[task].waits_for().find(|&other| !is_placed[other]);
        let level: Vec<usize> = (0..tasks.len()).filter(|&task| !is_placed[task] && blocker(task).is_none()).collect();
        if level.is_empty() {
            // After as many steps as there are tasks, a walk is inside the cycle.
            let mut walk = std::iter::successors(Some(first), |&task| blocker(task)).skip(tasks.len());
            let start = walk.next().unwrap_or(first);
            let mut cycle: Vec<usize> = [start].into_iter().chain(walk.take_while(|&task| task != start)).collect();
            let lowest = (0..cycle.len()).min_by_key(|&step| cycle[step]).unwrap_or(0);
            cycle.rotate_left(lowest);
            return Err(cycle);
        }
        level.iter().for_each(|&task| is_placed[task] = true);
        order.extend(level);
    }
    Ok(order)
}

pub fn cycle_error<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Error {
    let circle: Vec<&str> = names.clone().chain(names.take(1)).collect();
    Error::definition(format!("these wait for each other: {}", circle.join(" → "))).remedy("break the circle")
}

/// The tasks that are chosen. Each still waits for the chosen ones that it reached through others.
pub fn subset(tasks: &[Task], is_chosen: &[bool]) -> Vec<Task> {
    let mut reached = vec![Task::default(); tasks.len()];
    for position in order(tasks).unwrap_or_default() {
        let renumbered = |other: usize| is_chosen[..other].iter().filter(|chosen| **chosen).count();
        let mut own = Task::default();
        for other in tasks[position].waits_for() {
            let through = if is_chosen[other] {
                &Task { needs: vec![renumbered(other)], after: Vec::new() }
            } else {
                &reached[other]
            };
            let list = if tasks[position].needs.contains(&other) { &mut own.needs } else { &mut own.after };
            list.extend(&through.needs);
            own.after.extend(&through.after);
        }
        for list in [&mut own.needs, &mut own.after] {
            list.sort_unstable();
            list.dedup();
        }
        reached[position] = own;
    }
    reached.into_iter().zip(is_chosen).filter_map(|(task, is_chosen)| is_chosen.then_some(task)).collect()
}
