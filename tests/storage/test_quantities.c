/* Sizes and counts as people type them. */
#include "tests/storage/fixture.h"

#define GIB (1024 * MIB)

typedef int parser(const char *text, uint64_t *value, pxr_error *failure);

typedef struct reading {
    const char *text;
    uint64_t value;
} reading;

static void expect_readings(parser *parse, const reading *cases, size_t count)
{
    for (const reading *each = cases; each < cases + count; each++) {
        uint64_t value = 1;
        expect_ok(parse(each->text, &value, &error));
        if (value != each->value)
            fail_msg("\"%s\" was read as %llu", each->text, (unsigned long long)value);
    }
}

static void sizes_have_the_right_values(void **state)
{
    (void)state;
    static const reading sizes[] = {{"2g", 2 * GIB},
                                    {"2 GiB", 2 * GIB},
                                    {"2Gi", 2 * GIB},
                                    {" 2 G\n", 2 * GIB},
                                    {"2GB", 2000000000},
                                    {"2gb", 2000000000},
                                    {"500 MB", 500000000},
                                    {"512m", 512 * MIB},
                                    {"1.5g", 1536 * MIB},
                                    {".5 GiB", 512 * MIB},
                                    {"0.125g", 128 * MIB},
                                    {"0.1k", 102},
                                    {"1.1 GB", 1100000000},
                                    {"1.024 kB", 1024},
                                    {"1TiB", 1024 * GIB},
                                    {"1e9", 1000000000},
                                    {"2.5E+6", 2500000},
                                    {"1e3 MB", 1000000000},
                                    {"1.000e+06", 1000000},
                                    {"1_000_000", 1000000},
                                    {"1,000,000", 1000000},
                                    {"1,024 bytes", 1024},
                                    {"1,024.5 KiB", 1049088},
                                    {"1 000 MB", 1000000000},
                                    {"2\u00a0GiB", 2 * GIB},
                                    {"4096B", 4096},
                                    {"0", 0},
                                    {"9007199254740993", 9007199254740993}};
    expect_readings(pxr_parse_size, sizes, COUNT_OF(sizes));
}

static void counts_have_the_right_values(void **state)
{
    (void)state;
    static const reading counts[] = {{"1e6", 1000000},
                                     {"1_000_000", 1000000},
                                     {"1,000,000", 1000000},
                                     {"1M", 1000000},
                                     {"1m", 1000000},
                                     {"1'000'000", 1000000},
                                     {"1\u202f000", 1000},
                                     {"10,000", 10000},
                                     {"100k", 100000},
                                     {"2.5 K", 2500},
                                     {"1.5e3", 1500},
                                     {"1000000.0", 1000000},
                                     {"10_00", 1000},
                                     {"010", 10},
                                     {"+7", 7},
                                     {"20e-1", 2},
                                     {"9223372036854775807", INT64_MAX}};
    expect_readings(pxr_parse_count, counts, COUNT_OF(counts));
}

static void doubtful_text_is_refused_with_the_reason(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"1,5g", "comma"},
        {"1,500M", "comma"},
        {"0,125", "comma"},
        {"1234,567", "comma"},
        {"1,500e3", "comma"},
        {"1,2,4", "comma"},
        {"1.000,5", "comma"},
        {"1.000", "point"},
        {"1.000.000", "point"},
        {"2.5", "not a whole number"},
        {"1e-3", "not a whole number"},
        {"-1", "negative"},
        {"", "start with a number"},
        {"g", "start with a number"},
        {"inf", "start with a number"},
        {"nan", "start with a number"},
        {"0x10", "unit is unknown"},
        {"2 gigs", "unit is unknown"},
        {"50%", "unit is unknown"},
        {"1_", "unit is unknown"},
        {"2g 3g", "text after it"},
        {"1e999", "too large"},
        {"9223372036854775808", "too large"},
        {"18446744073709551617", "too large"},
        {"340282366920938463463374607431768211457", "too many digits"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t value = 42;
        expect_error(pxr_parse_size(cases[i][0], &value, &error), -EINVAL, cases[i][0], cases[i][1],
                     "Write it like");
        expect_error(pxr_parse_count(cases[i][0], &value, &error), -EINVAL, cases[i][0],
                     cases[i][1], "Write it like");
        assert_int_equal(value, 42);
    }
    uint64_t value;
    expect_error(pxr_parse_size("1.000 B", &value, &error), -EINVAL, "separator");
    expect_error(pxr_parse_count("1GiB", &value, &error), -EINVAL, "unit is unknown");
    expect_error(pxr_parse_count("1.2345k", &value, &error), -EINVAL, "not a whole number");
}

static void sizes_are_written_for_people(void **state)
{
    (void)state;
    static const reading sizes[] = {{"0 B", 0},
                                    {"1023 B", 1023},
                                    {"1.0 KiB", 1024},
                                    {"1.5 GiB", 1536 * MIB},
                                    {"64 MiB", 64 * MIB},
                                    {"10.5 MiB", 10752 * KIB},
                                    {"16 EiB", UINT64_MAX}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_string_equal(pxr_format_size(sizes[i].value, (char[16]){0}), sizes[i].text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_have_the_right_values),
        cmocka_unit_test(counts_have_the_right_values),
        cmocka_unit_test(doubtful_text_is_refused_with_the_reason),
        cmocka_unit_test(sizes_are_written_for_people),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
