#define ALLOCATES
#include "effects.h"
