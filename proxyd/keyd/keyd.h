#ifndef KEYD_H
#define KEYD_H

#include "confine/confine.h"

extern const struct syscall_rule *const keyd_syscalls;

#endif
