// Package values reads settings as people type them: in any letter case, with
// stray spaces, and with or without a unit.
package values

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Reader reads typed settings from one source, and collects what is wrong with
// them so that the user hears of every mistake at once.
type Reader struct {
	lookup   func(key string) (string, bool)
	problems []error
}

// From reads settings through lookup, such as os.LookupEnv.
func From(lookup func(key string) (string, bool)) *Reader {
	return &Reader{lookup: lookup}
}

// FromMap reads settings from a map, such as an object's annotations.
func FromMap(settings map[string]string) *Reader {
	return From(func(key string) (string, bool) {
		value, ok := settings[key]
		return value, ok
	})
}

// Text returns the value, or fallback if the key is absent. An empty value counts.
func (r *Reader) Text(key, fallback string) string {
	if value, ok := r.lookup(key); ok {
		return Trim(value)
	}
	return fallback
}

// Failf records a problem that involves more than one value.
func (r *Reader) Failf(format string, args ...any) {
	r.problems = append(r.problems, fmt.Errorf(format, args...))
}

// Err returns every problem found so far.
func (r *Reader) Err() error { return errors.Join(r.problems...) }

// Parser turns text into a value. Its error says what is allowed.
type Parser[T any] func(string) (T, error)

// Optional returns the parsed value, or fallback if the key is absent or empty.
func Optional[T any](r *Reader, key string, parse Parser[T], fallback *T) *T {
	text := r.Text(key, "")
	if text == "" {
		return fallback
	}
	value, err := parse(text)
	if err != nil {
		r.Failf("%s=%q: %w", key, text, err)
		return fallback
	}
	return &value
}

// Get is [Optional] for a setting that always has a value.
func Get[T any](r *Reader, key string, parse Parser[T], fallback T) T {
	return *Optional(r, key, parse, &fallback)
}

// Trim removes surrounding white space and the byte order mark of Windows editors.
func Trim(text string) string {
	return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
}

// Text accepts anything.
func Text(text string) (string, error) { return text, nil }

// Lower accepts anything, and folds it to lower case.
func Lower(text string) (string, error) { return strings.ToLower(text), nil }

// Bool parses true or false.
func Bool(text string) (bool, error) {
	value, err := strconv.ParseBool(strings.ToLower(text))
	if err != nil {
		return false, errors.New("use true or false")
	}
	return value, nil
}

// Int parses a whole number from lowest to highest.
func Int(lowest, highest int) Parser[int] {
	return func(text string) (int, error) {
		value, err := strconv.Atoi(text)
		if err != nil || value < lowest || value > highest {
			return 0, fmt.Errorf("use a whole number from %d to %d", lowest, highest)
		}
		return value, nil
	}
}

// Seconds parses "15" or "15s". The clouds take whole seconds, and a fraction
// would differ from their answer for ever.
func Seconds(text string) (time.Duration, error) {
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	value, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || value < time.Second || value%time.Second != 0 {
		return 0, errors.New("use whole seconds, such as 15 or 15s")
	}
	return value, nil
}

// OneOf parses one of the allowed words.
func OneOf[T ~string](allowed ...T) Parser[T] {
	return func(text string) (T, error) {
		i := slices.IndexFunc(allowed, func(word T) bool { return strings.EqualFold(string(word), text) })
		if i < 0 {
			return "", fmt.Errorf("use one of %v", allowed)
		}
		return allowed[i], nil
	}
}

// Addr parses an IP address.
func Addr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil {
		return addr, errors.New("use an IP address, such as 10.0.0.5")
	}
	return addr, nil
}

// Prefix parses a range in CIDR notation, and clears its host bits.
func Prefix(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, errors.New("use a range, such as 10.244.0.0/16")
	}
	return prefix.Masked(), nil
}

// List parses items between commas, skipping empty ones.
func List[T any](parse Parser[T]) Parser[[]T] {
	return func(text string) ([]T, error) {
		var items []T
		for field := range strings.SplitSeq(text, ",") {
			if field = Trim(field); field == "" {
				continue
			}
			item, err := parse(field)
			if err != nil {
				return nil, fmt.Errorf("cannot read %q: %w", field, err)
			}
			items = append(items, item)
		}
		return items, nil
	}
}

// Hostname parses a DNS name, as a Service's status takes it.
func Hostname(text string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	if _, err := netip.ParseAddr(name); err == nil || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", errors.New("use a DNS name, such as lb.example.com")
	}
	return name, nil
}

// Selector parses a Kubernetes label selector.
func Selector(text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("use a label selector, such as role=edge: %w", err)
	}
	return selector, nil
}
