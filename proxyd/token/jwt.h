#ifndef JWT_H
#define JWT_H

#include <stdint.h>

/* A GitHub App's proof of who it is, or NULL unless pem is a key for RSA. */
char *jwt_for_app(const char *app, const char *pem, int64_t now);

#endif
