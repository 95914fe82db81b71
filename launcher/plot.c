#include "plot.h"

#include "files.h"
#include "text.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { WIDTH = 720, HEIGHT = 440, LEFT = 72, RIGHT = 696, TOP = 96, BOTTOM = 380, INSET = 24 };

typedef struct axes {
    double first, last; /* log2 of the workers */
    double tick;
    int ticks;
} axes;

static int by_workers(const void *left, const void *right)
{
    return (int)((const plot_point *)left)->workers - (int)((const plot_point *)right)->workers;
}

static axes choose_axes(const plot *chart)
{
    double highest = 5;
    for (uint32_t i = 0; i < chart->count; i++)
        highest = fmax(highest, fmax(chart->points[i].steps, chart->points[i].samples));
    highest *= 1.08; /* room for the highest label */
    double power = pow(10, floor(log10(highest / 6)));
    double least = highest / 6 / power;
    double tick = power * (least <= 2 ? 2 : least <= 5 ? 5 : 10);
    return (axes){log2(chart->points[0].workers), log2(chart->points[chart->count - 1].workers),
                  tick, (int)ceil(highest / tick)};
}

static double x_of(const axes *scale, double workers)
{
    double span = scale->last - scale->first;
    double share = span > 0 ? (log2(workers) - scale->first) / span : 0.5;
    return LEFT + INSET + share * (RIGHT - LEFT - 2 * INSET);
}

static double y_of(const axes *scale, double rate)
{
    return BOTTOM - rate / (scale->tick * scale->ticks) * (BOTTOM - TOP);
}

static void draw_text(FILE *file, double x, double y, const char *style, const char *text)
{
    fprintf(file, "<text x='%.1f' y='%.1f' %s>", x, y, style);
    write_xml_text(file, text);
    fputs("</text>\n", file);
}

static void draw_axes(FILE *file, const plot *chart, const axes *scale)
{
    if (chart->points[chart->count - 1].workers > chart->cpus) {
        double x = chart->points[0].workers > chart->cpus ? LEFT : x_of(scale, chart->cpus);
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

static double value_of(const plot_point *point, bool is_steps)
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
        fprintf(file, "%.1f,%.1f ", x_of(scale, point->workers),
                y_of(scale, value_of(point, is_steps)));
    fputs("'/>\n", file);
    double labelled_x = -INFINITY;
    for (const plot_point *point = chart->points; point < end; point++) {
        double value = value_of(point, is_steps);
        double x = x_of(scale, point->workers);
        double y = y_of(scale, value);
        fprintf(file, "<circle cx='%.1f' cy='%.1f' r='4'/>\n", x, y);
        if (x - labelled_x < 40)
            continue;
        labelled_x = x;
        bool below = value < value_of(point, !is_steps) && y < BOTTOM - 22;
        draw_text(file, x, below ? y + 18 : y - 9, "text-anchor='middle'",
                  compact_text(value).text);
        if (is_steps)
            draw_text(file, x, BOTTOM + 20, "text-anchor='middle' fill='#222'",
                      count_text(point->workers).text);
    }
    fputs("</g>\n", file);
}

static void draw(FILE *file, const plot *chart)
{
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT);
    char title[256];
    snprintf(title, sizeof title, "pixring bench: %s", chart->title);
    draw_text(file, LEFT, 30, "font-size='17' font-weight='bold'", title);
    draw_text(file, LEFT, 50, "fill='#666'", chart->subtitle);
    axes scale = choose_axes(chart);
    draw_axes(file, chart, &scale);
    draw_series(file, chart, &scale, true);
    draw_series(file, chart, &scale, false);
    fputs("</svg>\n", file);
}

int plot_check_path(const char *path, pxr_error *error)
{
    if (promised_format(path) && !has_extension(path, "svg"))
        return set_error(error, -EINVAL, "--plot cannot write .%s files. End the name in .svg.",
                         promised_format(path));
    return check_writable(path, error);
}

int plot_write(const plot *chart, const char *path, pxr_error *error)
{
    plot sorted = *chart;
    qsort(sorted.points, sorted.count, sizeof *sorted.points, by_workers);
    char *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    if (file)
        draw(file, &sorted);
    int code =
        file && fclose(file) == 0 ? replace_file(path, text, size, error) : out_of_memory(error);
    free(text);
    return code;
}
