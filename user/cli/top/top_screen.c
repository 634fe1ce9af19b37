// SPDX-License-Identifier: MIT
/* top on a terminal. */
#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>
#include <wchar.h>

#include "cli/top/top.h"
#include "util/date.h"
#include "util/io.h"
#include "util/map.h"
#include "util/util.h"

#define HEADING_LINES 2
#define WIDE_CELL     38 /* a CPU's number, bar and percentage, where there is room */
#define NARROW_CELL   16
#define WIDEST_CELL   200
#define WIDE_SCREEN   72 /* for all columns and a name */
#define ESCAPE_MS     50

enum color {
	PLAIN,
	GUEST_COLOR,
	HOST_COLOR,
	LOST_COLOR
};

struct screen {
	struct top_display display;
	const char *origin;
	SCREEN *terminal;
	FILE *keyboard;
	int real_stderr;

	struct view view;
	bool has_view, is_last;
	enum top_sort sort;
	bool reversed;
	bool all_folded;
	struct map toggled;   /* the branches that are not as .all_folded says */
	struct top_tree tree; /* without the children of folded branches */
	int cursor, first_shown, page;
};

static int clamp(int value, int least, int most)
{
	value = value > most ? most : value;
	return value < least ? least : value;
}

static int divide_up(int count, int by)
{
	return (count + by - 1) / by;
}

static bool is_folded(const struct screen *screen, uint64_t branch)
{
	return screen->all_folded != !!map_find(&screen->toggled, &branch);
}

static void make_tree(struct screen *screen)
{
	struct top_tree tree = top_tree_make(&screen->view, screen->sort, screen->reversed);
	size_t kept = 0;

	for (size_t i = 0; i < tree.count; i++) {
		if (!tree.lines[i].is_child || !is_folded(screen, tree.lines[i].branch))
			tree.lines[kept++] = tree.lines[i];
	}
	free(screen->tree.lines);
	screen->tree = (struct top_tree){ tree.lines, kept };
}

/* A whole line, cut at the edge. What the locale cannot show becomes '?'. */
static void draw_line(int y, attr_t attributes, const char *text)
{
	if (move(y, 0) == ERR)
		return;
	attrset(attributes);
	hline(' ' | attributes, COLS);
	for (int x = 0; *text;) {
		wchar_t character;
		size_t size = mbrtowc(&character, text, strlen(text), &(mbstate_t){});

		if (size > MB_CUR_MAX || wcwidth(character) < 0) {
			character = L'?';
			size = size > MB_CUR_MAX ? 1 : size;
		}
		x += wcwidth(character);
		if (x > COLS)
			break;
		addnwstr(&character, 1);
		text += size;
	}
	attrset(A_NORMAL);
}

static chtype colored(char part)
{
	switch (part) {
	case BAR_GUEST:
		return part | COLOR_PAIR(GUEST_COLOR);
	case BAR_HOST:
		return part | COLOR_PAIR(HOST_COLOR);
	case BAR_LOST:
		return part | COLOR_PAIR(LOST_COLOR);
	default:
		return part;
	}
}

static void draw_summary(const struct view *view)
{
	struct top_text summary = top_format_summary(view);

	for (int x = 0; summary.text[x]; x++)
		mvaddch(1, x, colored(summary.text[x]));
}

static void draw_bar(const struct view_cpu *cpu, int y, int x, int cell, int digits)
{
	struct top_text bar = top_format_bar(cpu, cell - digits - (int)strlen("[]100% "));

	mvprintw(y, x, "%*" PRIu64 "[", digits, cpu->cpu);
	for (const char *part = bar.text; *part; part++)
		addch(colored(*part));
	printw("]%3u%%", top_busy_percent(cpu));
}

/* Where bars do not fit, a CPU is one digit: its busy tenths, in the colour of its largest part. */
static int draw_digits(const struct view *view, int most_lines, int digits)
{
	int per_line = (COLS - digits - 1) / 9 * 8, count = (int)view->cpu_count;

	if (per_line <= 0)
		return 0;
	count = clamp(count, 0, most_lines * per_line);
	for (int i = 0; i < count; i++) {
		const struct view_cpu *cpu = &view->cpus[i];
		uint64_t busy = cpu->guest + cpu->host;

		if (i % per_line == 0)
			mvprintw(HEADING_LINES + i / per_line, 0, "%*" PRIu64, digits, cpu->cpu);
		if (i % 8 == 0)
			addch(' ');
		if (cpu->lost > busy + cpu->idle)
			addch(colored(BAR_LOST));
		else
			addch(('0' + min_u64(top_busy_percent(cpu) / 10, 9)) |
			      COLOR_PAIR(cpu->guest > cpu->host ? GUEST_COLOR : HOST_COLOR));
	}
	if (count < (int)view->cpu_count)
		addch('+');
	return divide_up(count, per_line);
}

/* Draws the CPUs in at most a third of the screen. Returns how many lines it used. */
static int draw_cpus(const struct view *view)
{
	int count = (int)view->cpu_count, most_lines = LINES / 3;
	int digits, columns, rows, cell;

	if (!count || LINES < HEADING_LINES + 4)
		return 0;
	digits = snprintf(NULL, 0, "%" PRIu64, view->cpus[count - 1].cpu);
	columns = clamp(COLS / WIDE_CELL, divide_up(count, most_lines), count);
	cell = clamp(COLS / columns, 0, WIDEST_CELL);
	if (cell < NARROW_CELL || digits > 4)
		return draw_digits(view, most_lines, digits);

	rows = divide_up(count, columns);
	for (int i = 0; i < count; i++)
		draw_bar(&view->cpus[i], HEADING_LINES + i % rows, i / rows * cell, cell, digits);
	return rows;
}

static void draw_tree(struct screen *screen, int y)
{
	int count = (int)screen->tree.count, page = clamp(LINES - y - 2, 1, LINES);
	int cursor = clamp(screen->cursor, 0, count - 1);
	int first = clamp(clamp(screen->first_shown, 0, count - page), cursor - page + 1, cursor);
	enum top_sort only = COLS < WIDE_SCREEN ? screen->sort : TOP_ALL_COLUMNS;

	draw_line(y++, A_REVERSE, top_format_columns(only).text);
	for (int i = first; i < count && i < first + page; i++) {
		const struct top_line *line = &screen->tree.lines[i];
		const char *mark = is_folded(screen, line->branch) ? "+ " : "- ";
		attr_t attributes = line->is_child ? A_NORMAL : A_BOLD;

		if (line->branch == BRANCH_LOST && line->row.time)
			attributes |= COLOR_PAIR(LOST_COLOR);
		draw_line(y++, attributes | (i == cursor ? A_REVERSE : 0),
			  top_format_line(&screen->view, line, only, line->children ? mark : "  ")
				  .text);
	}
	screen->cursor = cursor;
	screen->first_shown = first;
	screen->page = page;
}

static void draw_keys(const struct screen *screen)
{
	const char *state = screen->is_last ? "END  " : screen->display.paused ? "PAUSED  " : "";
	char text[160];

	snprintf(text, sizeof(text),
		 "%sq quit  s sort: %s  r reverse%s  f fold  space pause  %d/%zu", state,
		 top_sort_name(screen->sort), screen->reversed ? "d" : "", screen->cursor + 1,
		 screen->tree.count);
	draw_line(LINES - 1, A_REVERSE, text);
}

static void draw_title(const struct view *view, const char *origin, uint64_t reach)
{
	struct short_text date = { "" };

	if (view->host.flags & PTWHO_HOST_HAS_CLOCK)
		date = format_date((int64_t)view->sums.end + view->host.realtime_offset);
	draw_line(0, A_BOLD, top_format_title(view, date.text, origin, reach).text);
}

static void draw(struct screen *screen)
{
	erase();
	if (screen->has_view) {
		draw_title(&screen->view, screen->origin, screen->display.reach);
		draw_summary(&screen->view);
		draw_tree(screen, HEADING_LINES + draw_cpus(&screen->view));
		draw_keys(screen);
	} else {
		draw_line(0, A_NORMAL, "Waiting for the first interval; q quits.");
	}
	refresh();
}

/* Leaves the cursor on the branch's own line. */
static void fold_at_cursor(struct screen *screen, int key)
{
	uint64_t branch;
	void *toggled;

	screen->cursor = clamp(screen->cursor, 0, (int)screen->tree.count - 1);
	branch = screen->tree.lines[screen->cursor].branch;
	if (key == (is_folded(screen, branch) ? KEY_LEFT : KEY_RIGHT))
		return;
	while (screen->cursor && screen->tree.lines[screen->cursor].is_child)
		screen->cursor--;
	toggled = map_find(&screen->toggled, &branch);
	if (toggled)
		map_remove(&screen->toggled, toggled);
	else
		cli_need(map_get(&screen->toggled, &branch));
}

/* Returns true if the key has changed which lines there are, or their order. */
static bool arrange(struct screen *screen, int key)
{
	switch (key) {
	case 's':
	case '>':
		screen->sort = (screen->sort + 1) % TOP_SORTS;
		return true;
	case '<':
		screen->sort = (screen->sort + TOP_SORTS - 1) % TOP_SORTS;
		return true;
	case 'r':
		screen->reversed = !screen->reversed;
		return true;
	case 'f':
		screen->all_folded = !screen->all_folded;
		screen->cursor = 0;
		map_clear(&screen->toggled);
		return true;
	case KEY_LEFT:
	case KEY_RIGHT:
	case '\n':
		fold_at_cursor(screen, key);
		return true;
	default:
		return false;
	}
}

static void take_key(struct screen *screen, int key)
{
	switch (key) {
	case 'q':
		screen->display.finished = true;
		break;
	case ' ':
		screen->display.paused = screen->has_view && !screen->display.paused;
		break;
	case KEY_UP:
	case KEY_DOWN:
		screen->cursor += key == KEY_UP ? -1 : 1;
		break;
	case KEY_PPAGE:
	case KEY_NPAGE:
		screen->cursor += key == KEY_PPAGE ? -screen->page : screen->page;
		break;
	case KEY_HOME:
	case KEY_END:
		screen->cursor = key == KEY_HOME ? 0 : (int)screen->tree.count - 1;
		break;
	case 'L' & 0x1f:
		clearok(curscr, TRUE);
		break;
	default:
		if (screen->has_view && arrange(screen, key))
			make_tree(screen);
	}
	draw(screen);
}

/* ncurses reports a resize as a key. Its signal ends the poll. */
static void screen_wait(struct top_display *display, int fd, int ms)
{
	struct screen *screen = container_of(display, struct screen, display);
	struct pollfd fds[] = { { fileno(screen->keyboard), POLLIN }, { fd, POLLIN } };

	poll(fds, ARRAY_SIZE(fds), ms);
	display->finished |= !!(fds[0].revents & (POLLHUP | POLLERR));
	for (int key; !display->finished && (key = getch()) != ERR;)
		take_key(screen, key);
}

static void screen_show(struct top_display *display, struct view *view, bool is_last)
{
	struct screen *screen = container_of(display, struct screen, display);

	view_done(&screen->view);
	screen->view = *view;
	*view = (struct view){};
	screen->has_view = true;
	screen->is_last = is_last;
	make_tree(screen);
	draw(screen);
}

/* Messages would be drawn over and then wiped, so they wait in a file until the screen is gone. */
static int hold_messages(void)
{
	int held = isatty(STDERR_FILENO) ? memfd_create("messages", MFD_CLOEXEC) : -1;
	int real = held < 0 ? -1 : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO);

	if (real >= 0)
		dup2(held, STDERR_FILENO);
	if (held >= 0)
		close(held);
	return real;
}

static void release_messages(int real)
{
	struct window held = { .fd = STDERR_FILENO };

	if (real < 0)
		return;
	lseek(held.fd, 0, SEEK_SET);
	while (!window_fill(&held, 1) && held.size && !write_all(real, held.bytes, held.size))
		window_skip(&held, held.size);
	window_done(&held);
	dup2(real, STDERR_FILENO);
	close(real);
}

/* Global, so that the terminal can be restored at exit() too. */
static struct screen the_screen;

static void give_back_terminal(void)
{
	if (!the_screen.terminal)
		return;
	endwin();
	delscreen(the_screen.terminal);
	the_screen.terminal = NULL;
	release_messages(the_screen.real_stderr);
}

static void screen_close(struct top_display *display)
{
	struct screen *screen = container_of(display, struct screen, display);

	give_back_terminal();
	fclose(screen->keyboard);
	map_clear(&screen->toggled);
	free(screen->tree.lines);
	view_done(&screen->view);
}

static void set_up_terminal(void)
{
	const char *no_color = getenv("NO_COLOR");

	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, TRUE);
	nodelay(stdscr, TRUE);
	set_escdelay(ESCAPE_MS);
	if ((no_color && *no_color) || start_color() == ERR || use_default_colors() == ERR)
		return;
	init_pair(GUEST_COLOR, COLOR_GREEN, -1);
	init_pair(HOST_COLOR, COLOR_CYAN, -1);
	init_pair(LOST_COLOR, COLOR_RED, -1);
}

struct top_display *top_screen_open(const char *origin, enum top_sort sort)
{
	struct screen *screen = &the_screen;

	*screen = (struct screen){
		.display = { screen_show, screen_wait, screen_close, .is_watched = true },
		.origin = origin,
		.sort = sort,
		.toggled = MAP_OF(uint64_t, bool),
		/* Read keys from the terminal itself, since standard input may be the capture. */
		.keyboard = fopen(ttyname(STDOUT_FILENO) ?: "/dev/tty", "re"),
	};
	if (!screen->keyboard)
		screen->keyboard = fopen("/dev/tty", "re");
	if (!screen->keyboard) {
		cli_error("cannot read the terminal: %s; use --batch", strerror(errno));
		return NULL;
	}
	screen->terminal = newterm(NULL, stdout, screen->keyboard);
	if (screen->terminal && !tigetstr("cup")) {
		screen->real_stderr = -1;
		give_back_terminal();
	}
	if (!screen->terminal) {
		cli_error("cannot draw on a terminal of type '%s'; set TERM, or use --batch",
			  getenv("TERM") ?: "");
		fclose(screen->keyboard);
		return NULL;
	}
	screen->real_stderr = hold_messages();
	atexit(give_back_terminal);
	set_up_terminal();
	draw(screen);
	return &screen->display;
}
