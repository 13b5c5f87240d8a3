package values

import (
	"fmt"
	"strings"

	"github.com/agext/levenshtein"
)

// Suggest returns a sentence that offers the known word nearest to a misspelt
// one, with a leading space, or "" if none is near.
func Suggest(word string, known []string) string {
	nearest, distance := "", len(word)/3+2
	for _, candidate := range known {
		if d := levenshtein.Distance(strings.ToLower(word), strings.ToLower(candidate), nil); d < distance {
			nearest, distance = candidate, d
		}
	}
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf(" Did you mean %q?", nearest)
}
