#include "launcher/display/plot.h"

#include "launcher/base/files.h"
#include "launcher/base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 720, HEIGHT = 440, LEFT = 72, RIGHT = 696, TOP = 96, BOTTOM = 380, INSET = 24 };

typedef struct axes {
    double first, last; /* log2 of the collectors */
    double tick;
    int ticks;
} axes;

static int by_collectors(const void *left, const void *right)
{
    return (int)((const plot_point *)left)->collectors -
           (int)((const plot_point *)right)->collectors;
}

static axes choose_axes(const plot *chart)
{
    double highest = 5;
    for (uint32_t i = 0; i < chart->count; i++)
        highest = fmax(highest, fmax(chart->points[i].steps.most, chart->points[i].samples.most));
    highest *= 1.08; /* room for the highest label */
    double power = pow(10, floor(log10(highest / 6)));
    double least = highest / 6 / power;
    double tick = power * (least <= 2 ? 2 : least <= 5 ? 5 : 10);
    return (axes){log2(chart->points[0].collectors),
                  log2(chart->points[chart->count - 1].collectors), tick,
                  (int)ceil(highest / tick)};
}

static double x_of(const axes *scale, double collectors)
{
    double span = scale->last - scale->first;
    double share = span > 0 ? (log2(collectors) - scale->first) / span : 0.5;
    return LEFT + INSET + share * (RIGHT - LEFT - 2 * INSET);
}

static double y_of(const axes *scale, double rate)
{
    return BOTTOM - rate / (scale->tick * scale->ticks) * (BOTTOM - TOP);
}

static void draw_text(FILE *file, double x, double y, const char *style, const char *text)
{
    fprintf(file, "<text x='%.1f' y='%.1f' %s>", x, y, style);
    long_text safe = escape(text);
    for (const char *at = safe.text; *at; at++) {
        if (strchr("<>&\"'", *at))
            fprintf(file, "&#%d;", *at);
        else
            fputc(*at, file);
    }
    fputs("</text>\n", file);
}

/* As in 1.2M. */
static long_text compact_text(double count)
{
    static const char *const units[] = {"", "k", "M", "G"};
    size_t unit = 0;
    for (; count >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
        count /= 1000;
    return format_text("%.3g%s", count, units[unit]);
}

static void draw_axes(FILE *file, const plot *chart, const axes *scale)
{
    if (chart->points[chart->count - 1].collectors > chart->cpus) {
        double x = chart->points[0].collectors > chart->cpus ? LEFT : x_of(scale, chart->cpus);
        fprintf(file, "<rect x='%.1f' y='%d' width='%.1f' height='%d' fill='#f4f4f4'/>\n", x, TOP,
                RIGHT - x, BOTTOM - TOP);
        draw_text(file, RIGHT, TOP - 6, "text-anchor='end' fill='#666'",
                  "shaded: more workers than CPUs");
    }
    for (int i = 0; i <= scale->ticks; i++) {
        double y = y_of(scale, i * scale->tick);
        fprintf(file, "<path d='M%d %.1fH%d' stroke='%s'/>\n", LEFT, y, RIGHT, i ? "#ddd" : "#444");
        draw_text(file, LEFT - 8, y + 4, "text-anchor='end'", compact_text(i * scale->tick).text);
    }
    draw_text(file, (LEFT + RIGHT) / 2.0, HEIGHT - 16, "text-anchor='middle'", "workers");
    draw_text(file, -(TOP + BOTTOM) / 2.0, 20, "text-anchor='middle' transform='rotate(-90)'",
              "per second");
}

static spread value_of(const plot_point *point, bool is_steps)
{
    return is_steps ? point->steps : point->samples;
}

static void draw_series(FILE *file, const plot *chart, const axes *scale, bool is_steps)
{
    const char *colour = is_steps ? "#0b62a4" : "#c4540a";
    const plot_point *end = chart->points + chart->count;
    fprintf(file, "<g fill='%s'>\n", colour);
    double legend_x = is_steps ? LEFT : LEFT + 200;
    fprintf(file, "<circle cx='%.1f' cy='%d' r='4'/>\n", legend_x + 4, TOP - 22);
    draw_text(file, legend_x + 14, TOP - 18, "",
              is_steps ? "steps written by all workers" : "samples drawn by the learner");
    fprintf(file, "<polyline fill='none' stroke='%s' stroke-width='2' points='", colour);
    for (const plot_point *point = chart->points; point < end; point++)
        fprintf(file, "%.1f,%.1f ", x_of(scale, point->collectors),
                y_of(scale, value_of(point, is_steps).median));
    fputs("'/>\n", file);
    double labelled_x = -INFINITY;
    for (const plot_point *point = chart->points; point < end; point++) {
        spread range = value_of(point, is_steps);
        double value = range.median;
        double x = x_of(scale, point->collectors);
        double y = y_of(scale, value);
        fprintf(file, "<circle cx='%.1f' cy='%.1f' r='4'/>\n", x, y);
        fprintf(file, "<path d='M%.1f %.1fh8m-4 0V%.1fm-4 0h8' fill='none' stroke='%s'/>\n", x - 4,
                y_of(scale, range.least), y_of(scale, range.most), colour);
        if (x - labelled_x < 40)
            continue;
        labelled_x = x;
        bool below =
            value < value_of(point, !is_steps).median && y_of(scale, range.least) < BOTTOM - 22;
        draw_text(file, x, below ? y_of(scale, range.least) + 18 : y_of(scale, range.most) - 9,
                  "text-anchor='middle'", compact_text(value).text);
        if (is_steps)
            draw_text(file, x, BOTTOM + 20, "text-anchor='middle' fill='#222'",
                      count_text(point->collectors).text);
    }
    fputs("</g>\n", file);
}

static bool draw(FILE *file, const void *subject)
{
    const plot *chart = subject;
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT);
    draw_text(file, LEFT, 30, "font-size='17' font-weight='bold'",
              format_text("pixring bench: %s", chart->title).text);
    draw_text(file, LEFT, 50, "fill='#666'", chart->subtitle);
    axes scale = choose_axes(chart);
    draw_axes(file, chart, &scale);
    draw_series(file, chart, &scale, true);
    draw_series(file, chart, &scale, false);
    return fputs("</svg>\n", file) >= 0;
}

int plot_write(plot *chart, const char *path, pxr_error *error)
{
    qsort(chart->points, chart->count, sizeof *chart->points, by_collectors);
    return replace_file(path, draw, chart, error);
}
