// Package addrtemplate fills in go-sockaddr's address templates, such as "{{ GetPrivateIP }}:8500".
//
// It uses that library's functions, but not text/template's executor. That one calls methods by name,
// so the linker would keep every method of every type: 3.5 MB, all of it resident on every node.
package addrtemplate

import (
	"fmt"
	"maps"
	"reflect"
	"strings"
	"text/template"
	"text/template/parse"

	"github.com/hashicorp/go-sockaddr"
	library "github.com/hashicorp/go-sockaddr/template"
)

// filler has the output so far, and the values of the variables and of the dot.
type filler struct {
	strings.Builder
	functions template.FuncMap
	values    map[string]reflect.Value
}

// Fill knows pipelines, variables, printf, if, with and range. Anything else is an error.
func Fill(text string) (string, error) {
	all, err := sockaddr.GetAllInterfaces()
	if err != nil {
		return "", err
	}
	f := filler{functions: template.FuncMap{"printf": fmt.Sprintf, "print": fmt.Sprint}, values: map[string]reflect.Value{".": reflect.ValueOf(all)}}
	for _, some := range []template.FuncMap{library.SourceFuncs, library.SortFuncs, library.FilterFuncs, library.HelperFuncs} {
		maps.Copy(f.functions, some)
	}
	trees, err := parse.Parse("address", text, "", "", f.functions)
	if err != nil || trees["address"] == nil {
		return "", err
	}
	err = f.list(trees["address"].Root, f.values["."])
	return f.String(), err
}

func (f *filler) list(list *parse.ListNode, dot reflect.Value) (err error) {
	for i := 0; list != nil && i < len(list.Nodes) && err == nil; i++ {
		f.values["."] = dot
		switch node := list.Nodes[i].(type) {
		case *parse.TextNode:
			_, _ = f.Write(node.Text)
		case *parse.ActionNode:
			var value reflect.Value
			if value, err = f.pipe(node.Pipe); err == nil && len(node.Pipe.Decl) == 0 {
				_, _ = fmt.Fprint(f, value)
			}
		case *parse.IfNode:
			err = f.branch(node.BranchNode, dot)
		case *parse.WithNode:
			err = f.branch(node.BranchNode, dot)
		case *parse.RangeNode:
			err = f.branch(node.BranchNode, dot)
		default:
			err = unknown(node)
		}
	}
	return err
}

func (f *filler) branch(node parse.BranchNode, dot reflect.Value) error {
	value, err := f.pipe(node.Pipe)
	switch isList := value.Kind() == reflect.Slice; {
	case err != nil:
		return err
	case value.IsZero() || (isList && value.Len() == 0):
		return f.list(node.ElseList, dot)
	case node.NodeType == parse.NodeIf:
		return f.list(node.List, dot)
	case node.NodeType == parse.NodeWith:
		return f.list(node.List, value)
	case !isList || len(node.Pipe.Decl) > 1:
		return unknown(node.Pipe)
	}
	for i := 0; i < value.Len() && err == nil; i++ {
		f.declare(node.Pipe, value.Index(i))
		err = f.list(node.List, value.Index(i))
	}
	return err
}

func (f *filler) declare(pipe *parse.PipeNode, value reflect.Value) {
	for _, variable := range pipe.Decl {
		f.values[variable.String()] = value
	}
}

func (f *filler) pipe(pipe *parse.PipeNode) (value reflect.Value, err error) {
	for _, command := range pipe.Cmds {
		args := make([]reflect.Value, len(command.Args)-1)
		for i, arg := range command.Args[1:] {
			if args[i], err = f.term(arg, nil); err != nil {
				return value, err
			}
		}
		if value.IsValid() {
			args = append(args, value)
		}
		if value, err = f.term(command.Args[0], args); err != nil {
			return value, err
		}
	}
	f.declare(pipe, value)
	return value, nil
}

func (f *filler) term(node parse.Node, args []reflect.Value) (reflect.Value, error) {
	if name, is := node.(*parse.IdentifierNode); is {
		return call(reflect.ValueOf(f.functions[name.Ident]), args)
	} else if len(args) > 0 {
		return reflect.Value{}, unknown(node)
	}
	switch node := node.(type) {
	case *parse.StringNode:
		return reflect.ValueOf(node.Text), nil
	case *parse.NumberNode:
		return reflect.ValueOf(int(node.Int64)), nil
	case *parse.PipeNode:
		return f.pipe(node)
	}
	if value, known := f.values[node.String()]; known {
		return value, nil
	}
	return reflect.Value{}, unknown(node)
}

func call(function reflect.Value, args []reflect.Value) (_ reflect.Value, err error) {
	// This is how reflect refuses arguments that do not fit.
	defer func() {
		if misfit := recover(); misfit != nil {
			err = fmt.Errorf("%v", misfit)
		}
	}()
	for i, arg := range args {
		if kind := function.Type(); arg.CanInt() && !kind.IsVariadic() && kind.In(i).Kind() == reflect.Uint {
			args[i] = arg.Convert(kind.In(i))
		}
	}
	results := function.Call(args)
	err, _ = reflect.TypeAssert[error](results[len(results)-1])
	return results[0], err
}

func unknown(node parse.Node) error { return fmt.Errorf("%s is not supported in an address", node) }
