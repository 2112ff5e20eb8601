# The parts of uplink that do no I/O.

FILTER_SRCS = $(wildcard proxyd/filter/*.c)
FILTER_LIBS = -lpcre2-8 -lz -lzstd -lcrypto
POSTGRES_SRCS = $(wildcard proxyd/uplink/postgres*.c)
