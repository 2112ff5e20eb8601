COURIER_JOBS = $(filter-out %/main.c %/s3.c %/sigv4.c, \
	$(wildcard spaced/courier/*.c))

$(call role,courier,$(wildcard spaced/courier/*.c),-lcurl -lssl -lcrypto -lzstd -lxxhash)
$(call unit,courier,regress/unit/fakes/store.c $(COURIER_JOBS), \
	-lcrypto -lzstd -lxxhash)
$(call fuzzer,listing,spaced/courier/listing.c)
$(call fuzzer,manifest,spaced/courier/manifest.c)
$(call fuzzer,seal,spaced/courier/seal.c spaced/courier/trouble.c,-lcrypto -lzstd)
$(call fuzzer,record,spaced/engine/snapshot/snapshot_record.c spaced/engine/core/value.c, \
	-ljansson -lyaml -lpcre2-8)
