#pragma once
#include "small_floats.h"

__WB_SMALL_FLOAT(__half, half, 10)
typedef __half half;
typedef __half2 half2;
