#ifndef ETCD_REPLY_H
#define ETCD_REPLY_H

/* etcd's reply to a transaction, in which operations count from 0. */

#include <stdint.h>

#include <jansson.h>

#include "base/text.h"

/* A key that was found. */
struct etcd_kv {
	char name[NAME_SIZE]; /* its last part */
	char text[NAME_SIZE]; /* its value, if that is a name */
	json_t *object;	      /* or if it is an object; the caller's to free */
	int64_t revision, created;
	char lease[NAME_SIZE];
};

int etcd_reply_succeeded(const json_t *reply);
int64_t etcd_reply_revision(const json_t *reply);
int64_t etcd_reply_count(const json_t *reply, size_t operation);
const json_t *etcd_reply_nested(const json_t *reply, size_t operation);

/* Returns 0, with found all zeros, if the operation found no more keys. */
int etcd_reply_kv(
    const json_t *reply, size_t operation, size_t index, struct etcd_kv *kv);

/* etcd writes its numbers as strings. */
int64_t etcd_reply_number(const json_t *object, const char *key);

#endif
