// The host's forms of the macros that bpf/kernel.h defines only for BPF.
#pragma once

// Nonzero to stand for Linux 5.10, which has none of the helpers and fields that the walker asks about.
static unsigned long long is_oldest_release;

// The other headers of this folder define the helpers.
#define HELPER(number, result, name, parameters) static result name parameters
#define HAS_HELPER(name) (!is_oldest_release)
#define HAS_FIELD(field) (!is_oldest_release)
#define HAS_USUAL_FIELD(field) 1
#define FIELD_OFFSET(type, field) __builtin_offsetof(type, field)
#define SIZE_OF_TYPE(type) sizeof(type)
#define ZERO_AFTER(value) ((value) = 0)
#define ROOM_FOR_FLAVORS u64 flavors[16];

// Nothing is relocated here: the kernel's structures are exactly what the walker declares.
#define preserve_access_index annotate("not relocated")
