//! Finds this process's share of the cores, when several ranks share a machine.

/// Set by launchers that start every rank on the same cores.
const UNBOUND_RANKS: &str = "LOCAL_WORLD_SIZE";
/// Launchers that may give each rank cores of its own.
const BINDING_LAUNCHERS: [&str; 4] =
    ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"];

pub(super) fn own_cores() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    let on_machine = crate::system::cores_on_machine().unwrap_or(allowed);
    share_of_cores(allowed, on_machine, |name| std::env::var(name).ok())
}

/// The core that this thread is running on, or 0 if the system has no cheap way to ask.
#[inline]
pub(super) fn current_core() -> u32 {
    // SAFETY: it has no argument and no effect.
    #[cfg(target_os = "linux")]
    return unsafe { libc::sched_getcpu() } as u32;
    #[cfg(not(target_os = "linux"))]
    0
}

fn share_of_cores(allowed: usize, on_machine: usize, variable: impl Fn(&str) -> Option<String>) -> usize {
    // Slurm writes counts such as `8(x2),4`.
    let count = |name: &str| variable(name)?.split(['(', ',']).next()?.trim().parse::<usize>().ok().filter(|&n| n > 0);
    let is_one_machine =
        variable("MASTER_ADDR").is_some_and(|host| matches!(&*host, "localhost" | "127.0.0.1" | "::1"));
    let cores = if let Some(ranks) = count(UNBOUND_RANKS) {
        allowed / ranks
    } else if let Some(ranks) = BINDING_LAUNCHERS.into_iter().find_map(count) {
        allowed.min(on_machine / ranks)
    } else {
        allowed / count("WORLD_SIZE").filter(|_| is_one_machine).unwrap_or(1)
    };
    cores.max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(allowed: usize, variables: &[(&str, &str)]) -> usize {
        let variable = |name: &str| variables.iter().find(|(own, _)| *own == name).map(|(_, value)| value.to_string());
        share_of_cores(allowed, 192, variable)
    }

    #[test]
    fn ranks_on_one_machine_share_its_cores() {
        assert_eq!(share(192, &[]), 192);
        assert_eq!(share(32, &[("LOCAL_WORLD_SIZE", "8")]), 4);
        assert_eq!(share(2, &[("LOCAL_WORLD_SIZE", "8")]), 1);
        assert_eq!(share(192, &[("SLURM_STEP_TASKS_PER_NODE", "8(x2),4")]), 24);
        assert_eq!(share(12, &[("OMPI_COMM_WORLD_LOCAL_SIZE", "8")]), 12);
        assert_eq!(share(192, &[("WORLD_SIZE", "4"), ("MASTER_ADDR", "127.0.0.1")]), 48);
        assert_eq!(share(192, &[("WORLD_SIZE", "4"), ("MASTER_ADDR", "node-0"), ("LOCAL_WORLD_SIZE", "0")]), 192);
    }
}
