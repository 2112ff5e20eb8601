/* The input is what a guest says, and then what its server does. */

#include "../../proxyd/uplink/postgres.h"
#include "../../proxyd/uplink/postgres_scram.h"
#include "egress_fuzz.h"

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct postgres *pg = postgres_new("u", "pw", 2);
	struct buf in = { 0 }, out = { 0 };
	struct scram scram = { 0 };

	buf_add(&in, data, len);
	if (postgres_guest(pg, &in, &out) == POSTGRES_DIAL) {
		postgres_connected(pg, &out);
		postgres_secured(pg, NULL, &out);
		postgres_server(pg, &in, &out, &out);
	}
	postgres_free(pg);

	/* A login's nonce is random, so SCRAM is tried alone too. */
	scram_first(&scram, "", "n", NULL, 0, &out);
	scram_final(&scram, "pw", 2, (const char *)data, len, &out);
	scram_verify(&scram, (const char *)data, len);
	scram_clear(&scram);
	buf_free(&in);
	buf_free(&out);
	return (0);
}
