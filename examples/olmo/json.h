// Just enough JSON for a plugin with no C library. It trusts the host's requests to be well formed.
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

// A value is a pointer to its first character, or NULL if it is absent.
typedef const char *Json;

static Json skip_separators(Json p) {
    while (*p == ' ' || *p == '\n' || *p == '\t' || *p == '\r' || *p == ',' || *p == ':') p++;
    return p;
}

static Json find_end(Json p) {
    if (*p == '"') {
        for (p++; *p != '"'; p++) p += *p == '\\';
        return p + 1;
    }
    if (*p == '{' || *p == '[') {
        for (p = skip_separators(p + 1); *p != '}' && *p != ']';) p = skip_separators(find_end(p));
        return p + 1;
    }
    while (*p > ' ' && *p != ',' && *p != '}' && *p != ']') p++;
    return p;
}

static int equals(Json string, const char *text) {
    if (!string || *string++ != '"') return 0;
    while (*text && *string == *text) string++, text++;
    return !*text && *string == '"';
}

// next steps through the items of a list, or the names and values of an object.
static Json next(Json p) {
    p = skip_separators(find_end(p));
    return *p == '}' || *p == ']' ? NULL : p;
}

static Json first(Json container) {
    if (!container || (*container != '{' && *container != '[')) return NULL;
    Json p = skip_separators(container + 1);
    return *p == '}' || *p == ']' ? NULL : p;
}

// field treats null as absent.
static Json field(Json object, const char *name) {
    for (Json p = first(object); p; p = next(next(p)))
        if (equals(p, name)) return *next(p) == 'n' ? NULL : next(p);
    return NULL;
}

static int parse_int(Json p) {
    unsigned n = 0;
    while (p && *p >= '0' && *p <= '9' && n < 1u << 27) n = 10 * n + (unsigned)(*p++ - '0');
    return (int)n;
}

static char response[1 << 22];
static size_t response_length;

static void put(char c) {
    if (response_length == sizeof response) __builtin_trap();
    response[response_length++] = c;
}

static void put_int(int n) {
    if (n >= 10) put_int(n / 10);
    put((char)('0' + n % 10));
}

// The format has ' for ", %d for an integer, %s for text and %j for a value of the request.
static void print_list(const char *format, va_list args) {
    for (; *format; format++) {
        if (*format != '%') {
            put(*format == '\'' ? '"' : *format);
        } else if (*++format == 'd') {
            put_int(va_arg(args, int));
        } else {
            const char *p = va_arg(args, const char *), *end = *format == 'j' ? find_end(p) : NULL;
            while (p != end && *p) put(*p++);
        }
    }
}

static void print(const char *format, ...) {
    va_list args;
    va_start(args, format);
    print_list(format, args);
    va_end(args);
}
