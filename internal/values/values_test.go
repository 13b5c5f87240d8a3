package values

import (
	"fmt"
	"strings"
	"testing"
)

func read[T any](parse Parser[T]) func(string) (string, error) {
	return func(text string) (string, error) {
		r := FromMap(map[string]string{"key": text})
		var unset T
		return fmt.Sprint(Get(r, "key", parse, unset)), r.Err()
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct {
		read      func(string) (string, error)
		want      string
		good, bad []string
	}{
		{read(Bool), "true", []string{"true", "True", "tRUE", " true\r\n", "\ufefftrue", "1"}, []string{"yes please", "2"}},
		{read(Bool), "false", []string{"", "  ", "FALSE"}, nil},
		{read(Seconds), "15s", []string{"15", "15s", " 15S ", "15000ms"}, []string{"0", "-15", "1.5", "1500ms", "soon"}},
		{read(Int(1, 5)), "3", []string{"3", " 3 "}, []string{"0", "6", "three"}},
		{read(OneOf("tcp", "http")), "http", []string{"HTTP", " http"}, []string{"udp"}},
		{read(List(Prefix)), "[10.0.0.0/8 fd00::/8]", []string{"10.0.0.0/8,fd00::/8", "10.1.2.3/8 , FD00::/8,"}, []string{"10.0.0.0/8;fd00::/8"}},
		{read(Hostname), "lb.example.com", []string{"LB.Example.com."}, []string{"https://lb.example.com", "10.0.0.1"}},
		{read(Selector), "role=edge", []string{" role = edge "}, []string{"role in edge"}},
	} {
		for _, text := range c.good {
			if got, err := c.read(text); err != nil || got != c.want {
				t.Errorf("%q is read as %s, %v; want %s", text, got, err, c.want)
			}
		}
		for _, text := range c.bad {
			if _, err := c.read(text); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("key=%q", text)) || !strings.Contains(err.Error(), "use ") {
				t.Errorf("%q gives %v; want the key, the value and what to use", text, err)
			}
		}
	}
}

func TestSuggest(t *testing.T) {
	known := []string{"location", "network-zone", "name"}
	for word, want := range map[string]string{"Locaton": ` Did you mean "location"?`, "network_zone": ` Did you mean "network-zone"?`, "colour": ""} {
		if got := Suggest(word, known); got != want {
			t.Errorf("Suggest(%q) = %q, want %q", word, got, want)
		}
	}
}
