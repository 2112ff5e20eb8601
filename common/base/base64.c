/* OpenSSL's base64, for buffers and for untrusted text. */

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include <openssl/evp.h>

#include "base/base64.h"

void
base64_add(struct buf *out, const void *data, size_t len)
{
	unsigned char *dst = buf_reserve(out, (len + 2) / 3 * 4 + 1);

	out->len += EVP_EncodeBlock(dst, data, (int)len);
}

int
base64_decode(struct buf *out, const char *text, size_t len)
{
	unsigned char tail[4] = { 'A', 'A', 'A', 'A' }, *dst;
	size_t whole;

	for (int pad = 0; pad < 2 && len > 0 && text[len - 1] == '='; pad++)
		len--;
	if (len % 4 == 1 || len > INT_MAX)
		return (-1);
	for (size_t i = 0; i < len; i++)
		if (!isalnum((unsigned char)text[i]) && text[i] != '+' &&
		    text[i] != '/')
			return (-1);

	whole = len - len % 4;
	memcpy(tail, text + whole, len % 4);
	dst = buf_reserve(out, whole / 4 * 3 + 3);
	if ((whole > 0 &&
		EVP_DecodeBlock(dst, (const unsigned char *)text, (int)whole) ==
		    -1) ||
	    EVP_DecodeBlock(dst + whole / 4 * 3, tail, sizeof(tail)) == -1)
		return (-1);
	out->len += len * 6 / 8;
	return (0);
}
