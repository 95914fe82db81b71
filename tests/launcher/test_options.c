#include "launcher/base/text.h"
#include "launcher/commands/options.h"

#include <errno.h>
#include <locale.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static pxr_error error;
static options given;

#define WORDS(...) ((char *[]){"pixring", __VA_ARGS__, NULL})

static int parse(char **argv)
{
    int argc = 0;
    while (argv[argc])
        argc++;
    return options_parse(argc, argv, &given, &error);
}

static void assert_refused(int code, const char *phrase)
{
    assert_int_equal(code, -EINVAL);
    if (!strstr(error.message, phrase))
        fail_msg("\"%s\" lacks \"%s\"", error.message, phrase);
}

static void assert_one_two_four(const count_list *list)
{
    assert_int_equal(list->length, 3);
    assert_memory_equal(list->items, ((uint32_t[]){1, 2, 4}), 3 * sizeof(uint32_t));
}

static void lists_work_as_people_type_them(void **state)
{
    (void)state;
    const char *texts[] = {"1,2,4", "1, 2, 4", "1 2 4", " 1 ,2 , 4 ", "1,2,4,", "1\n2\n4\n"};
    count_list list;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        assert_int_equal(parse_count_list(texts[i], 64, &list, &error), 0);
        assert_one_two_four(&list);
    }
    assert_int_equal(parse_count_list("1,128,1e3,2k,1_024", 4096, &list, &error), 0);
    assert_memory_equal(list.items, ((uint32_t[]){1, 128, 1000, 2000, 1024}), 5 * sizeof(uint32_t));
}

static void unclear_lists_name_their_problem(void **state)
{
    (void)state;
    const char *cases[][2] = {{"1,024", "ambiguous"}, {"1 000", "ambiguous"}, {"1-8", "range"},
                              {"1..8", "range"},      {"1,,2", "missing"},    {",1", "missing"},
                              {" ", "empty"},         {"0,1", "1 to 64"},     {"1,65", "1 to 64"},
                              {"1,-2", "negative"},   {"1.5", "whole"},       {"two", "number"}};
    count_list list;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(parse_count_list(cases[i][0], 64, &list, &error), cases[i][1]);

    char many[2 * MAX_LIST + 3] = "";
    for (size_t i = 0; i <= MAX_LIST; i++)
        memcpy(many + 2 * i, "1,", 3);
    assert_refused(parse_count_list(many, 64, &list, &error), "at most 128");
}

static void times_take_units_and_must_be_positive(void **state)
{
    (void)state;
    const struct {
        const char *text;
        double seconds;
    } good[] = {{"10", 10},
                {"1.5s", 1.5},
                {"500ms", 0.5},
                {"5 min", 300},
                {"2h", 7200},
                {"1e3", 1000},
                {"1_000", 1000},
                {"01:30:00", 5400},
                {"100:00:59", 360059},
                {"2-12:00:00", 216000},
                {"1h30m", 5400},
                {"2 Hours ", 7200},
                {"1d 30 s", 86430}};
    double seconds = 0;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_int_equal(parse_seconds(good[i].text, &seconds, &error), 0);
        assert_true(seconds == good[i].seconds);
    }
    const char *bad[] = {"",         "0",       "-1",   "nan",     "inf",   "0x10",    "1e999",
                         "1.2.3",    "5 weeks", "1e",   "1:60:00", "1:2:3", "0:00:00", "1:00:00:00",
                         "1:00:00s", "30m1h",   "1h30", "1 2",     "h",     "1h-5m"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_refused(parse_seconds(bad[i], &seconds, &error), "not a time");
    assert_refused(parse_seconds("1:30", &seconds, &error), "hours or after minutes");
    assert_refused(parse_seconds("1,5", &seconds, &error), "decimal mark");
}

static void flags_work_attached_or_apart(void **state)
{
    (void)state;
    assert_int_equal(parse(WORDS("run", "-n8", "--memory=2g", "--capacity", "1e6", "--codec",
                                 "ZSTD", "--device", "cuda:1", "--feed=map", "--json")),
                     0);
    assert_int_equal(given.collectors, 8);
    assert_int_equal(given.plan.memory, 2ULL << 30);
    assert_int_equal(given.plan.capacity, 1000000);
    assert_int_equal(given.plan.codec, PXR_CODEC_ZSTD);
    assert_int_equal(given.plan.device.number, 1);
    assert_int_equal(given.plan.feed, PXR_FEED_MAP);
    assert_true(given.json);
}

static void values_that_the_shell_split_are_rejoined(void **state)
{
    (void)state;
    assert_int_equal(parse(WORDS("top", "pong", "--seconds", "5", "min")), 0);
    assert_true(given.seconds == 300);
    assert_int_equal(parse(WORDS("top", "--seconds", "5", "d")), 0); /* a ring's name */
    assert_true(given.seconds == 5);
    assert_int_equal(parse(WORDS("bench", "--workers", "1,", "2,", "4", "--memory", "2", "GiB")),
                     0);
    assert_one_two_four(&given.counts);
    assert_int_equal(given.plan.memory, 2ULL << 30);
    assert_refused(parse(WORDS("run", "--memory", "2g", "python")), "Put -- before");
}

static void words_after_two_dashes_are_not_flags(void **state)
{
    (void)state;
    char **argv = WORDS("run", "--", "python", "--json", "--");
    assert_int_equal(parse(argv), 0);
    assert_ptr_equal(given.plan.command, argv + 3);
    assert_false(given.json);
    assert_int_equal(parse(WORDS("save", "--", "-n", "--help")), 0);
    assert_string_equal(given.name, "-n");
    assert_string_equal(given.file, "--help");
}

static void mistakes_name_their_remedy(void **state)
{
    (void)state;
    assert_refused(parse(WORDS("frob")), "pixring --help");
    assert_refused(parse(WORDS("run", "--plot", "a.svg")), "pixring run --help");
    assert_refused(parse(WORDS("run", "-n")), "needs a value");
    assert_refused(parse(WORDS("run", "--name", "--json")), "needs a value");
    assert_refused(parse(WORDS("run", "--json=no")), "no value");
    assert_refused(parse(WORDS("run", "-n", "4097")), "1 to 4096");
    assert_refused(parse(WORDS("run", "--memory", "1,5g")), "decimal mark");
    assert_refused(parse(WORDS("run", "--memory", "0")), "above 0");
    assert_refused(parse(WORDS("run", "--codec", "lz4")), "packed or auto");
    assert_refused(parse(WORDS("run", "--max-error", "65536")), "0 to 65535");
    assert_refused(parse(WORDS("run", "--device", "cuda:")), "cuda:N");
    assert_refused(parse(WORDS("run", "--learner", "")), "empty");
    assert_refused(parse(WORDS("run", "--")), "command after --");
    assert_refused(parse(WORDS("run", "--env", "A-v0", "--", "true")), "Give one");
    assert_refused(parse(WORDS("info")), "pixring ls");
    assert_refused(parse(WORDS("peek", "ring")), "-o FILE.png");
    assert_refused(parse(WORDS("rm", "a", "b")), "unexpected");
}

static void escaping_keeps_words_and_disarms_controls(void **state)
{
    (void)state;
    setlocale(LC_CTYPE, "C.UTF-8");
    assert_string_equal(escape("pong \xc3\xa9\xe6\x97\xa5").text, "pong \xc3\xa9\xe6\x97\xa5");
    assert_string_equal(escape("\033[2J\n\x7f").text, "\\x1b[2J\\x0a\\x7f");
    assert_string_equal(escape("\xc2\x9b").text, "\\xc2\\x9b");
    assert_string_equal(escape((char[]){'\xe2', '\x80', '\xae', 0}).text, "\\xe2\\x80\\xae");
    assert_string_equal(escape("\xff\xe6\x97").text, "\\xff\\xe6\\x97");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_work_as_people_type_them),
        cmocka_unit_test(unclear_lists_name_their_problem),
        cmocka_unit_test(times_take_units_and_must_be_positive),
        cmocka_unit_test(flags_work_attached_or_apart),
        cmocka_unit_test(values_that_the_shell_split_are_rejoined),
        cmocka_unit_test(words_after_two_dashes_are_not_flags),
        cmocka_unit_test(mistakes_name_their_remedy),
        cmocka_unit_test(escaping_keeps_words_and_disarms_controls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
