//! The kernel walker, the user walker and the truth, on the same snapshots.

mod cache;
mod damage;
mod entries;
mod every_rule;
mod generated_code;
mod hand_off;
mod last_stack;
mod limits;
mod made_up;
mod other_stacks;
mod out_of_date;
mod programs;
mod queues;
mod stepping_runtime;
mod support;
