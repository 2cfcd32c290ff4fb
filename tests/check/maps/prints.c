#define PRINTS
#include "effects.h"
