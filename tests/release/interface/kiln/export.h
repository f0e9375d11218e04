// As release 0.1.0 had it, less its comments. Never bring it up to date.
#pragma once
#define KILN_API __attribute__((visibility("default")))
