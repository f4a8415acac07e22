package released

import (
	"fmt"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
)

func TestTheGoAPIIsCompatible(t *testing.T) {
	s := product(t)
	today := outline(s.ours)
	for _, change := range breaks(t, s, golden(t, "api.txt", today), today) {
		t.Error(change)
	}
}

func TestAMovedTypePassesOnlyWithAnAliasAndItsFields(t *testing.T) {
	s := product(t)
	version := func(moved, public string) string {
		v := &source{files: s.files, ours: map[string]*types.Package{}, foreign: s.foreign}
		v.ours[module+"internal/home"] = compile(t, v, module+"internal/home", "package home;"+moved)
		v.ours[module+"open"] = compile(t, v, module+"open", `package open; import "`+module+`internal/home"; var _ home.Other;`+public)
		return outline(v.ours)
	}
	const (
		other = "type Other int;"
		thing = "type Thing struct{ Name string }; func (Thing) Do() {};"
		alias = "type Thing = home.Thing; func New() *Thing"
	)
	released := version(other, thing+"func New() *Thing")
	for name, c := range map[string]struct {
		today  string
		passes bool
	}{
		"an alias":      {version(other+thing, alias), true},
		"a new field":   {version(other+strings.Replace(thing, "Name", "Name, More", 1), alias), true},
		"no alias":      {version(other+thing, "func New() *home.Thing"), false},
		"another field": {version(other+strings.Replace(thing, "string", "int", 1), alias), false},
		"a lost method": {version(other+strings.Replace(thing, "Do", "do", 1), alias), false},
	} {
		if found := breaks(t, s, released, c.today); (len(found) == 0) != c.passes {
			t.Errorf("with %s the breaks are %q", name, found)
		}
	}
}

func compile(t *testing.T, s *source, path, text string) *types.Package {
	t.Helper()
	file, err := parser.ParseFile(s.files, path, text, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := s.check(path, file)
	if err != nil {
		t.Fatal(err)
	}
	return pkg
}

// hiddenComparable is about a type that no caller can name, such as a block of settings that gains a list.
var hiddenComparable = regexp.MustCompile(`^[a-z]\w*: old is comparable`)

func breaks(t *testing.T, s *source, released, today string) (found []string) {
	t.Helper()
	for _, change := range apidiff.Changes(compile(t, s, "api", released), compile(t, s, "api", today)).Changes {
		if !change.Compatible && !hiddenComparable.MatchString(change.Message) {
			found = append(found, change.Message)
		}
	}
	return found
}

// outline writes all that a caller can reach as the source of one package, in which drain.Alloc
// is Drain_Alloc. Source outlasts a Go upgrade, which export data does not, and apidiff follows
// a moved type's alias only within a package.
func outline(packages map[string]*types.Package) string {
	o := outliner{packages: packages, decls: map[string]string{}, imports: map[string]bool{}}
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if isPublic(pkg) && token.IsExported(name) {
				o.declare(pkg.Scope().Lookup(name))
			}
		}
	}
	var out strings.Builder
	out.WriteString("package api\n\n")
	for _, path := range slices.Sorted(maps.Keys(o.imports)) {
		fmt.Fprintf(&out, "import %s %q\n", identifier(path), path)
	}
	for _, name := range slices.Sorted(maps.Keys(o.decls)) {
		out.WriteString(o.decls[name])
	}
	return out.String()
}

func isPublic(pkg *types.Package) bool {
	return pkg.Name() != "main" && !strings.Contains(pkg.Path()+"/", "/internal/")
}

var identifier = strings.NewReplacer(module, "", "/", "_", ".", "_", "-", "_").Replace

type outliner struct {
	packages map[string]*types.Package
	decls    map[string]string
	imports  map[string]bool
}

var ourName = regexp.MustCompile(`<([^<>]+)>\.(\w+)`)

// spell writes a type, and declares each type of ours that it mentions.
func (o outliner) spell(t types.Type) string {
	text := types.TypeString(t, func(pkg *types.Package) string {
		if o.packages[pkg.Path()] != nil {
			return "<" + pkg.Path() + ">"
		}
		o.imports[pkg.Path()] = true
		return identifier(pkg.Path())
	})
	return ourName.ReplaceAllStringFunc(text, func(match string) string {
		parts := ourName.FindStringSubmatch(match)
		return o.declare(o.packages[parts[1]].Scope().Lookup(parts[2]))
	})
}

func (o outliner) signature(t types.Type) string { return strings.TrimPrefix(o.spell(t), "func") }

func (o outliner) declare(object types.Object) string {
	name := identifier(object.Pkg().Path()) + "_" + object.Name()
	if isPublic(object.Pkg()) && object.Exported() {
		name = strings.ToUpper(name[:1]) + name[1:]
	}
	if _, seen := o.decls[name]; seen {
		return name
	}
	o.decls[name] = ""
	switch object := object.(type) {
	case *types.Const:
		kind := " " + o.spell(object.Type())
		if strings.HasPrefix(kind, " untyped") {
			kind = ""
		}
		o.decls[name] = fmt.Sprintf("const %s%s = %s\n", name, kind, object.Val().ExactString())
	case *types.Var:
		o.decls[name] = fmt.Sprintf("var %s %s\n", name, o.spell(object.Type()))
	case *types.Func:
		o.decls[name] = fmt.Sprintf("func %s%s {}\n", name, o.signature(object.Type()))
	case *types.TypeName:
		if object.IsAlias() {
			o.decls[name] = fmt.Sprintf("type %s = %s\n", name, o.spell(types.Unalias(object.Type())))
		} else {
			o.decls[name] = o.defined(name, object.Type().(*types.Named))
		}
	}
	return name
}

func (o outliner) defined(name string, t *types.Named) string {
	var body, after string
	switch under := t.Underlying().(type) {
	case *types.Interface:
		for method := range under.Methods() {
			body += "\t" + method.Name() + o.signature(method.Type()) + "\n"
		}
		return fmt.Sprintf("type %s interface {\n%s}\n", o.spell(t), body)
	case *types.Struct:
		own, promoted := o.fields(t, under)
		if promoted != "" {
			own += "\tpromoted_" + name + "\n"
			after = fmt.Sprintf("type promoted_%s struct {\n%s}\n", name, promoted)
		}
		if !types.Comparable(t) {
			own += "\t_ func()\n"
		}
		body = "struct {\n" + own + "}"
	default:
		body = o.spell(under)
	}
	receiver := name
	if count := t.TypeParams().Len(); count > 0 {
		var params []string
		for param := range t.TypeParams().TypeParams() {
			params = append(params, param.String())
		}
		receiver += "[" + strings.Join(params, ", ") + "]"
	}
	onValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if m, star := method.Obj(), "*"; m.Exported() {
			if onValue.Lookup(m.Pkg(), m.Name()) != nil {
				star = ""
			}
			after += fmt.Sprintf("func (%s%s) %s%s {}\n", star, receiver, m.Name(), o.signature(method.Type()))
		}
	}
	return fmt.Sprintf("type %s %s\n%s", o.spell(t), body, after)
}

// fields keeps a struct's own fields, which a literal can name, apart from the promoted ones.
func (o outliner) fields(outer types.Type, s *types.Struct) (own, promoted string) {
	for field := range s.Fields() {
		if found, _, _ := types.LookupFieldOrMethod(outer, true, nil, field.Name()); field.Exported() && found == field {
			own += "\t" + field.Name() + " " + o.spell(field.Type()) + "\n"
		}
		if inner, ok := pointee(field.Type()).Underlying().(*types.Struct); ok && field.Embedded() {
			near, far := o.fields(outer, inner)
			promoted += near + far
		}
	}
	return own, promoted
}

func pointee(t types.Type) types.Type {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		return pointer.Elem()
	}
	return t
}
