#define COUNTS
#include "effects.h"
