package api

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/drain"
)

const root = "../.."

func TestTheManualHasExactlyTheTablesCodes(t *testing.T) {
	manual, err := os.ReadFile(root + "/docs/events.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(manual), "\n## Codes\n")
	section, _, _ = strings.Cut(section, "\n## ")
	rows := regexp.MustCompile("(?m)^\\| `.*").FindAllString(section, -1)
	for _, e := range eventCodes {
		row := fmt.Sprintf("| `%s` | `%s` | %s |", e.kind, e.code, e.meaning)
		if i := slices.Index(rows, row); i >= 0 {
			rows = slices.Delete(rows, i, i+1)
		} else {
			t.Errorf("docs/events.md lacks the row %s", row)
		}
	}
	for _, row := range rows {
		t.Errorf("eventCodes lacks the row %s", row)
	}
}

func TestTheSourceEmitsExactlyTheTablesCodes(t *testing.T) {
	emitted := make([]bool, len(eventCodes))
	for _, files := range productPackages(t) {
		for _, u := range usesIn(files) {
			known := false
			for i, e := range eventCodes {
				if u.code == e.code && (u.kind == "" || u.kind == e.kind) {
					known, emitted[i] = true, true
				}
			}
			if !known {
				t.Errorf("package %s has the code %q (kind %q), which eventCodes lacks", files[0].Name, u.code, u.kind)
			}
		}
	}
	for i, e := range eventCodes {
		if !emitted[i] {
			t.Errorf("nothing emits the %s %q", e.kind, e.code)
		}
	}
}

func productPackages(t *testing.T) map[string][]*ast.File {
	t.Helper()
	packages := map[string][]*ast.File{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == root:
			return err
		case entry.IsDir() && (entry.Name()[0] == '.' || slices.Contains([]string{"e2e", "testdata", "vendor"}, entry.Name())):
			return filepath.SkipDir
		case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			var file *ast.File
			file, err = parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			packages[filepath.Dir(path)] = append(packages[filepath.Dir(path)], file)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return packages
}

// use is a code in the source. The kind is empty if the source does not tell it.
type use struct {
	code string
	kind drain.Kind
}

// forecast stands for the kind of a dry run's warning, which has a code but is no event.
const forecast drain.Kind = "forecast"

var codeConstant = regexp.MustCompile(`^code[A-Z]`)

// usesIn finds a package's codes: in an Event literal, in a call of a function
// that puts its parameter "code" into one, and in constants named codeSomething.
func usesIn(files []*ast.File) (uses []use) {
	constants, kindOf, codeAt := map[string]string{}, map[string]drain.Kind{}, map[string]int{}
	each(files, func(spec *ast.ValueSpec) {
		for i, value := range spec.Values {
			if text := literalOf(value, nil); text != "" {
				constants[spec.Names[i].Name] = text
			}
		}
	})
	each(files, func(f *ast.FuncDecl) {
		var params []string
		for _, field := range f.Type.Params.List {
			for _, name := range field.Names {
				params = append(params, name.Name)
			}
		}
		each([]*ast.FuncDecl{f}, func(literal *ast.CompositeLit) {
			if kind, code := eventOf(literal); nameOf(code) == "code" && slices.Contains(params, "code") {
				kindOf[f.Name.Name], codeAt[f.Name.Name] = kind, slices.Index(params, "code")
			}
		})
	})

	placed := map[string]bool{}
	add := func(kind drain.Kind, code ast.Expr) {
		placed[nameOf(code)] = true
		if text := literalOf(code, constants); text != "" && kind != forecast {
			uses = append(uses, use{text, kind})
		}
	}
	each(files, func(literal *ast.CompositeLit) { add(eventOf(literal)) })
	each(files, func(call *ast.CallExpr) {
		if at, emits := codeAt[nameOf(call.Fun)]; emits && at < len(call.Args) {
			add(kindOf[nameOf(call.Fun)], call.Args[at])
		}
	})
	for name, code := range constants {
		if codeConstant.MatchString(name) && !placed[name] {
			uses = append(uses, use{code: code})
		}
	}
	return uses
}

func each[Wanted, Root ast.Node](roots []Root, see func(Wanted)) {
	for _, root := range roots {
		for node := range ast.Preorder(root) {
			if wanted, ok := node.(Wanted); ok {
				see(wanted)
			}
		}
	}
}

// eventOf gives a nil code for any other literal.
func eventOf(literal *ast.CompositeLit) (kind drain.Kind, code ast.Expr) {
	fields := map[string]ast.Expr{}
	for _, element := range literal.Elts {
		if field, ok := element.(*ast.KeyValueExpr); ok {
			fields[nameOf(field.Key)] = field.Value
		}
	}
	switch name, named := strings.CutPrefix(nameOf(fields["Kind"]), "Kind"); {
	case named:
		return drain.Kind(strings.ToLower(name)), fields["Code"]
	case nameOf(literal.Type) == "Event":
		return "", fields["Code"]
	case nameOf(literal.Type) == "Warning":
		return forecast, fields["Code"]
	}
	return "", nil
}

func nameOf(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	}
	return ""
}

func literalOf(e ast.Expr, constants map[string]string) string {
	switch e := e.(type) {
	case *ast.BasicLit:
		return strings.Trim(e.Value, `"`)
	case *ast.Ident:
		return constants[e.Name]
	}
	return ""
}
