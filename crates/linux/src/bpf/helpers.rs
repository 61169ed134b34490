//! Finds out which of the newer helpers the walker may call, by trying them.
//!
//! A version says nothing of a vendor's kernel. Nor does its BTF: helpers are known by their numbers, so a
//! kernel that has backported one must list all before it.

use aya_obj::generated::bpf_insn;
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_KPROBE;

use super::syscall;

const CURRENT_TASK: i32 = 158;
const ATTACH_COOKIE: i32 = 174;
const TASK_REGISTERS: i32 = 175;

/// Those that give typed pointers, by their names in `enum bpf_func_id`.
pub(super) const TYPED: [&str; 2] = ["BPF_FUNC_get_current_task_btf", "BPF_FUNC_task_pt_regs"];

/// The names of those that this kernel refuses.
pub(super) fn missing() -> Vec<&'static str> {
    let trials: [(&str, &[i32]); 3] = [
        (TYPED[0], &[CURRENT_TASK]),
        (TYPED[1], &[CURRENT_TASK, TASK_REGISTERS]),
        ("BPF_FUNC_get_attach_cookie", &[ATTACH_COOKIE]),
    ];
    let refused = trials.into_iter().filter(|(_, calls)| !may_call(calls));
    refused.map(|(name, _)| name).collect()
}

/// Whether a program is accepted that passes its context to the first of `helpers`, and each result to the next.
fn may_call(helpers: &[i32]) -> bool {
    const CALL: u8 = 0x85;
    const MOVE_REGISTER: u8 = 0xbf;
    const MOVE_CONSTANT: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    // The source is r0 in all of them.
    let instruction = |code, destination, imm| bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(destination, 0),
        off: 0,
        imm,
    };
    let mut program = Vec::new();
    for &helper in helpers {
        program.push(instruction(CALL, 0, helper));
        program.push(instruction(MOVE_REGISTER, 1, 0));
    }
    program.push(instruction(MOVE_CONSTANT, 0, 0));
    program.push(instruction(EXIT, 0, 0));
    syscall::accepts(BPF_PROG_TYPE_KPROBE, &program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_that_the_kernel_lists_but_refuses_here_is_told_from_one_that_works() {
        const KTIME: i32 = 5;
        const ONLY_FOR_PACKETS: i32 = 9;
        assert!(may_call(&[KTIME]), "this test needs root");
        assert!(!may_call(&[ONLY_FOR_PACKETS]));
    }
}
