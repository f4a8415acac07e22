package released

import (
	"cmp"
	"go/constant"
	"go/types"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// The documents are found through released names, so it does not matter where their types live.
func TestJSONDocumentsKeepTheirFields(t *testing.T) {
	s := product(t)
	answer := func(method string) types.Type {
		found, _, _ := types.LookupFieldOrMethod(lookUp(t, s, "agent", "Agent"), true, nil, method)
		if found == nil {
			t.Fatalf("the agent has no method %s", method)
		}
		return found.Type().(*types.Signature).Results().At(0).Type()
	}
	wantStillOffered(t, "documents.txt", shapes(map[string]types.Type{
		"event": lookUp(t, s, "drain", "Event"), "verdict": lookUp(t, s, "drain", "Verdict"),
		"status": answer("Status"), "dry-run": answer("Preview"), "report": answer("Report"),
		"doctor": answer("Doctor"), "fleet": answer("Slots"), "health": answer("Check"),
	}))
}

// A note is any constant of the journal's type Key, in whichever package.
func TestWhatIsStoredKeepsItsFields(t *testing.T) {
	s := product(t)
	stored := map[string]types.Type{
		"drains": lookUp(t, s, "internal/journal", "Record"), "allocs": lookUp(t, s, "drain", "Alloc"),
		"last-good-config": lookUp(t, s, "internal/config", "Config"),
	}
	key := lookUp(t, s, "internal/journal", "Key")
	for _, pkg := range s.ours {
		for _, name := range pkg.Scope().Names() {
			if c, ok := pkg.Scope().Lookup(name).(*types.Const); ok {
				if named, ok := types.Unalias(c.Type()).(*types.Named); ok && named.Origin() == key {
					stored["notes/"+constant.StringVal(c.Val())] = named.TypeArgs().At(0)
				}
			}
		}
	}
	wantStillOffered(t, "stored.txt", shapes(stored))
}

func lookUp(t *testing.T, s *source, dir, name string) types.Type {
	t.Helper()
	pkg := s.ours[module+dir]
	if pkg == nil || pkg.Scope().Lookup(name) == nil {
		t.Fatalf("there is no %s in %s", name, dir)
	}
	return types.Unalias(pkg.Scope().Lookup(name).Type())
}

// shapes gives a line such as "status.rows[].job: string" for each field.
func shapes(documents map[string]types.Type) []string {
	var w shapeWalk
	for name, t := range documents {
		w.value(name, t, "")
	}
	return w.facts
}

type shapeWalk struct {
	facts []string
	// within stops the walk at a type that holds itself.
	within []types.Type
}

func (w *shapeWalk) value(path string, t types.Type, remark string) {
	t = types.Unalias(t)
	note := func(kind string) { w.facts = append(w.facts, path+": "+kind+remark) }
	encoder := func(name string) bool {
		method, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
		return method != nil
	}
	if pointer, ok := t.(*types.Pointer); ok {
		w.value(path, pointer.Elem(), cmp.Or(remark, " or null"))
		return
	}
	switch {
	case t.String() == "time.Time":
		note("time")
		return
	case t.String() == "time.Duration":
		note("nanoseconds")
		return
	case encoder("MarshalJSON"):
		note("its own encoding")
		return
	case encoder("MarshalText"):
		note("string")
		return
	}
	switch under := t.Underlying().(type) {
	case *types.Struct:
		if note("object"); !slices.Contains(w.within, t) {
			w.within = append(w.within, t)
			w.fields(path, under)
			w.within = w.within[:len(w.within)-1]
		}
	case *types.Slice:
		note("array")
		w.value(path+"[]", under.Elem(), "")
	case *types.Map:
		note("object")
		w.value(path+".*", under.Elem(), "")
	case *types.Basic:
		switch info := under.Info(); {
		case info&types.IsInteger != 0:
			note("integer")
		case info&types.IsFloat != 0:
			note("number")
		default:
			note(under.Name())
		}
	default:
		note(under.String())
	}
}

func (w *shapeWalk) fields(path string, s *types.Struct) {
	for i := range s.NumFields() {
		field := s.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get("json"), ",")
		remark := ""
		if strings.Contains(options, "string") {
			remark = " in quotes"
		}
		if strings.Contains(options, "omit") {
			remark += optional
		}
		if inner, ok := pointee(field.Type()).Underlying().(*types.Struct); ok && field.Embedded() && name == "" {
			w.fields(path, inner)
		} else if field.Exported() && name != "-" {
			w.value(path+"."+cmp.Or(name, field.Name()), field.Type(), remark)
		}
	}
}
