#ifndef HOST_H
#define HOST_H

#include "config/config.h"
#include "proto/parent.h"
#include "proto/vmmd.h"

/* Find the VMM and describe this machine.  Returns -1 with text in error. */
int host_examine(const struct config *config, struct platform *host,
    struct vmmd_setup *setup, char error[CONFIG_ERROR_SIZE]);

#endif
