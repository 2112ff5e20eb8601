$(call role,vmmd,$(wildcard vmmd/*.c) vmmd/monitor/syscalls.c \
	vmmd/saver/syscalls.c vmmd/drive/syscalls.c proxyd/edge/syscalls.c \
	proxyd/uplink/syscalls.c,-levent_core)
$(call role,monitor,$(wildcard vmmd/monitor/*.c),-levent_core -ljansson)
$(call role,saver,$(wildcard vmmd/saver/*.c),-lxxhash)
$(call role,drive,$(wildcard vmmd/drive/*.c),-lfuse3 -lxxhash)
$(call fuzzer,layer,,-lxxhash)
$(call fuzzer,maps,vmmd/saver/maps.c)
$(call fuzzer,dial,vmmd/monitor/dial.c vmmd/monitor/console.c, \
	-levent_core $(call wraps,socket connect))
$(call fuzzer,qmp,vmmd/monitor/qmp.c,-ljansson)
$(call fuzzer,firecracker,vmmd/monitor/answer.c,-ljansson)
$(call unit,layers,vmmd/saver/blocks.c vmmd/saver/writer.c,-lxxhash \
	$(foreach f,pwrite fallocate fdatasync,-Xlinker --wrap=$f))
$(call unit,untouched,vmmd/saver/untouched.c)
