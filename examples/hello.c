/* tutti from C. Start it with: tutti run -n 4 ./hello */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

static void check(tutti_status status) {
    if (status == TUTTI_OK) return;
    (void)fputs(tutti_error_message(), stderr);
    (void)fputs("\n", stderr);
    _Exit(EXIT_FAILURE);
}

int main(void) {
    tutti_comm* world = NULL;
    check(tutti_init(&world));
    const int rank = tutti_rank(world);

    /* Each rank has some rows. How many are there, and where do this rank's start? */
    const long long rows = 10 + rank;
    long long all_rows = 0;
    long long first_row = 0;
    tutti_request* counting = NULL;
    check(tutti_all_reduce(world, &rows, &all_rows, 1, TUTTI_INT64, TUTTI_SUM, &counting));
    check(tutti_exclusive_scan(world, &rows, &first_row, 1, TUTTI_INT64, TUTTI_SUM, NULL));
    check(tutti_wait(&counting));

    /* Which rank has the least loss? */
    struct {
        double value;
        int rank;
    } best = {1.0 / (double)rows, rank};
    check(tutti_all_reduce(world, &best, &best, 1, TUTTI_FLOAT64_WITH_RANK, TUTTI_MIN, NULL));

    printf("rank %d of %d starts at row %lld of %lld, and rank %d did best\n", rank, tutti_size(world), first_row,
           all_rows, best.rank);
    tutti_destroy(world);
    return EXIT_SUCCESS;
}
