// A meeting of two runs of bodies, cut into tasks: a tile of rows against a span of columns.
//
// A task's float sums depend on its bodies alone, and are then added exactly, so it may run anywhere at any time.
// Block (x, y) does tile x against span y.
#pragma once

#include "nbody_sum.cuh"

struct Tasks {
    // The lengths of the runs. Without columns, the rows meet each other.
    unsigned rows, columns;
    unsigned span;
    float softening2_f32;
    double softening2;
};

// Bodies `begin` to `end` of a run, and the run's sums.
struct Side {
    const Point<double>* points;
    Sums* sums;
    unsigned begin, end;
};

// Finds the bodies of this block's task, if it has one. Within one run, the columns before the tile are left to other tiles.
__device__ __forceinline__ bool find_task(const Tasks& tasks, unsigned tile, Side& rows, Side& columns) {
    rows.begin = blockIdx.x * tile;
    rows.end = min(rows.begin + tile, tasks.rows);
    columns.begin = blockIdx.y * tasks.span;
    columns.end = min(columns.begin + tasks.span, tasks.columns ? tasks.columns : tasks.rows);
    if (!tasks.columns) columns = {rows.points, rows.sums, max(columns.begin, rows.begin), columns.end};
    return columns.begin < columns.end;
}
