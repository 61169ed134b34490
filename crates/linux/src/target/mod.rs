//! What to profile: a command that we launch, running processes, a cgroup or the whole machine.

mod account;
mod cgroup;
mod choice;
mod end;
mod family;
mod launch;
mod launched;
mod names;
mod orphans;
mod refusal;
mod robust_list;
mod transient;

pub use account::Account;
pub use cgroup::{all_cgroups, cgroup_folder};
pub use choice::Target;
pub use end::{CgroupEnd, EndWatch};
pub use family::descendants;
pub use launch::Launch;
pub use launched::Launched;
pub use names::{pids_named, suggest};
pub use orphans::Orphans;
pub use refusal::{explain_refusal, explain_refusal_for_ourselves};
pub use robust_list::robust_list;
pub use transient::remove_abandoned_cgroups;
