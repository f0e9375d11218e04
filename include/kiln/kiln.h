// Kiln writes attention kernels at run time. This header brings in the whole API.
#pragma once

#include "kiln/buffer.h"
#include "kiln/cache.h"
#include "kiln/custom.h"
#include "kiln/dispatch.h"
#include "kiln/error.h"
#include "kiln/external.h"
#include "kiln/grid.h"
#include "kiln/kernel.h"
#include "kiln/prewarm.h"
#include "kiln/runtime.h"
#include "kiln/shape.h"
#include "kiln/target.h"
#include "kiln/tensor.h"
#include "kiln/tuning.h"
#include "kiln/variant.h"
