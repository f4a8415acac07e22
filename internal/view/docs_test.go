package view

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

// shapes maps each type that has a table in the docs to that table's heading.
var shapes = map[reflect.Type]string{
	reflect.TypeFor[api.Status]():        "Status",
	reflect.TypeFor[api.Report]():        "Report",
	reflect.TypeFor[drain.Preview]():     "Dry run",
	reflect.TypeFor[drain.Node]():        "Node",
	reflect.TypeFor[drain.Ref]():         "Allocation",
	reflect.TypeFor[drain.Event]():       "Event",
	reflect.TypeFor[drain.Verdict]():     "Verdict",
	reflect.TypeFor[drain.Outstanding](): "Outstanding",
}

// fieldsOf lists a type's JSON fields as paths, down to the types with a table of their own.
func fieldsOf(t reflect.Type, prefix string) (paths []string) {
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous {
			paths = append(paths, fieldsOf(field.Type, prefix)...)
			continue
		} else if name == "-" || !field.IsExported() {
			continue
		}
		paths = append(paths, prefix+name)
		inner := field.Type
		for ; inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Slice; inner = inner.Elem() {
		}
		if inner.Kind() == reflect.Struct && shapes[inner] == "" && inner != reflect.TypeFor[time.Time]() {
			paths = append(paths, fieldsOf(inner, prefix+name+".")...)
		}
	}
	return paths
}

// documented reads the first column of a table, in which ".b" after "a.x" stands for "a.b".
func documented(page, heading string) (paths []string) {
	_, section, _ := strings.Cut(page, "\n### "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	parent := ""
	for _, cell := range regexp.MustCompile("(?m)^\\| (`[^|]*) \\|").FindAllStringSubmatch(section, -1) {
		for path := range strings.SplitSeq(strings.ReplaceAll(cell[1], "`", ""), ", ") {
			if strings.HasPrefix(path, ".") {
				path = parent + path[1:]
			}
			paths, parent = append(paths, path), path[:strings.LastIndexByte(path, '.')+1]
		}
	}
	return paths
}

func TestTheDocumentedFieldsAreTheRealOnes(t *testing.T) {
	page, err := os.ReadFile("../../docs/views.md")
	if err != nil {
		t.Fatal(err)
	}
	for shape, heading := range shapes {
		actual, written := fieldsOf(shape, ""), documented(string(page), heading)
		for _, path := range slices.Concat(actual, written) {
			if slices.Contains(actual, path) != slices.Contains(written, path) {
				t.Errorf("docs/views.md, %s: %s is in only one of the docs and the JSON", heading, path)
			}
		}
	}
}
