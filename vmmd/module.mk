$(call role,vmmd,$(wildcard vmmd/*.c) vmmd/monitor/syscalls.c \
	vmmd/saver/syscalls.c proxyd/edge/syscalls.c \
	proxyd/uplink/syscalls.c,-levent_core)
$(call role,monitor,$(wildcard vmmd/monitor/*.c),-levent_core -ljansson)
$(call role,saver,$(wildcard vmmd/saver/*.c),-lxxhash)
$(call fuzzer,maps,vmmd/saver/maps.c)
$(call fuzzer,dial,vmmd/monitor/dial.c vmmd/monitor/console.c, \
	-levent_core $(call wraps,socket connect))
$(call fuzzer,qmp,vmmd/monitor/qmp.c,-ljansson)
$(call fuzzer,firecracker,vmmd/monitor/answer.c,-ljansson)
$(call unit,merge,vmmd/saver/merge.c vmmd/saver/sums.c,-lxxhash)
