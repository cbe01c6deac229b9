#pragma once
#include "small_floats.h"

__WB_SMALL_FLOAT(__nv_bfloat16, bfloat16, 7)
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
