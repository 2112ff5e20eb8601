/* A snapshot's record, as another node stored it: its machine is in bounds. */

#include <stdlib.h>

#include "snapshot/snapshot.h"

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	json_t *record = json_loadb((const char *)data, len, 0, NULL), *kept;
	struct snapshot s = { 0 };

	if (snapshot_read_contents(&s, record) == 0 &&
	    snapshot_read_lineage(&s, record) == 0) {
		if (s.machine.nvolumes > VOLUMES_MAX ||
		    s.machine.cpus > CPUS_MAX ||
		    s.machine.memory > MACHINE_SIZE_MAX)
			abort();
		kept = snapshot_record(&s);
		if (json_object_get(kept, "kind") == NULL ||
		    json_object_get(kept, "parent") == NULL)
			abort();
		json_decref(kept);
	}
	json_decref(s.mounts);
	json_decref(s.origin);
	json_decref(s.recipe);
	json_decref(record);
	return (0);
}
