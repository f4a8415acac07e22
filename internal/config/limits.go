package config

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// HCL's parsers recurse and its numbers have no bound, so a few bytes can cost the stack or
// minutes of work. These limits of one file are checked first.
const (
	deepest       = 32
	mostTokens    = 10_000
	mostOperators = 100
	longestNumber = 100
	mostLoops     = 16
	longestLoop   = 2 << 10
	// widestExponent is in bits. It is a little over 1e100.
	widestExponent = 340

	numberTooLarge = "the number is out of range; write one between 1e-100 and 1e100, of at most 100 characters"
	// prefixFirst is how much of a large file is looked at before the rest, since
	// HCL's lexer takes a hundred bytes for each token.
	prefixFirst = 64 << 10
)

// tally counts a file's tokens.
type tally struct{ depth, tokens int }

// add returns which limit a token passes, if any.
func (t *tally) add(deeper int, number []byte) string {
	t.depth, t.tokens = max(0, t.depth+deeper), t.tokens+1
	switch {
	case t.depth > deepest:
		return fmt.Sprintf("the settings are nested more than %d deep; look for brackets that are never closed", deepest)
	case t.tokens > mostTokens:
		return fmt.Sprintf("the file has more than %d words and signs; check that it is the right file, or split it over a directory", mostTokens)
	case number != nil && outOfRange(cty.StringVal(string(number))):
		return numberTooLarge
	}
	return ""
}

// outOfRange reports whether a value, read as a number, would be slow to work with or to print.
func outOfRange(value cty.Value) bool {
	if !value.IsKnown() || value.IsNull() {
		return false
	} else if value.Type() == cty.String && len(value.AsString()) > longestNumber {
		return true
	}
	number, err := convert.Convert(value, cty.Number)
	if err != nil {
		return false
	}
	exponent := number.AsBigFloat().MantExp(nil)
	return max(exponent, -exponent) > widestExponent
}

// jsonToken ends a string at a control character, as HCL's reader of JSON does.
var jsonToken = regexp.MustCompile(`"(?:[^"\\\x00-\x1f]|\\[^\x00-\x1f])*"?|[-+.\w]+|\S`)

func checkJSONLimits(data []byte) hcl.Diagnostics {
	var count tally
	for _, place := range jsonToken.FindAllIndex(data, mostTokens+1) {
		deeper, number := 0, []byte(nil)
		switch token := data[place[0]:place[1]]; token[0] {
		case '[', '{':
			deeper = 1
		case ']', '}':
			deeper = -1
		case '"':
		default:
			number = token
		}
		if problem := count.add(deeper, number); problem != "" {
			start := hcl.Pos{Line: 1 + bytes.Count(data[:place[0]], []byte("\n")), Byte: place[0]}
			return hcl.Diagnostics{problemAt(hcl.Range{Start: start}, problem)}
		}
	}
	return nil
}

var operators = []hclsyntax.TokenType{
	hclsyntax.TokenStar, hclsyntax.TokenSlash, hclsyntax.TokenPlus, hclsyntax.TokenMinus, hclsyntax.TokenPercent,
	hclsyntax.TokenEqualOp, hclsyntax.TokenNotEqual, hclsyntax.TokenLessThan, hclsyntax.TokenLessThanEq,
	hclsyntax.TokenGreaterThan, hclsyntax.TokenGreaterThanEq, hclsyntax.TokenAnd, hclsyntax.TokenOr, hclsyntax.TokenBang,
	hclsyntax.TokenQuestion, hclsyntax.TokenTemplateControl,
}

func checkHCLLimits(data []byte) hcl.Diagnostics {
	if len(data) > prefixFirst {
		// A comment that is cut off would read as words.
		prefix, _, _ := bytes.Cut(data[:prefixFirst], []byte("/*"))
		if problems := checkHCLTokens(prefix); problems != nil {
			return problems
		}
	}
	return checkHCLTokens(data)
}

func checkHCLTokens(data []byte) hcl.Diagnostics {
	// The parser reports the lexer's errors again.
	tokens, _ := hclsyntax.LexConfig(data, "", hcl.InitialPos)
	var count tally
	operatorsLeft := mostOperators
	for _, token := range tokens {
		deeper, number := 0, []byte(nil)
		switch token.Type {
		case hclsyntax.TokenComment, hclsyntax.TokenNewline:
			continue
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			deeper = 1
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			deeper = -1
		case hclsyntax.TokenNumberLit:
			number = token.Bytes
		}
		problem := count.add(deeper, number)
		if slices.Contains(operators, token.Type) {
			if operatorsLeft--; operatorsLeft < 0 {
				problem = fmt.Sprintf("the file has more than %d operators; write plain values", mostOperators)
			}
		}
		if problem != "" {
			return hcl.Diagnostics{problemAt(token.Range, problem)}
		}
	}
	return nil
}

// costs finds the first expression that would be slow to evaluate. It meets the inner ones
// first, so that an operand is known to be cheap when it is evaluated.
type costs struct {
	found hcl.Diagnostics
	// loops counts them all, and inLoop those around the present expression.
	loops, inLoop int
}

func checkCosts(body *hclsyntax.Body) hcl.Diagnostics {
	var c costs
	_ = hclsyntax.Walk(body, &c)
	return c.found
}

func (c *costs) Enter(node hclsyntax.Node) hcl.Diagnostics {
	if _, isLoop := node.(*hclsyntax.ForExpr); isLoop {
		c.inLoop++
	}
	return nil
}

func (c *costs) Exit(node hclsyntax.Node) hcl.Diagnostics {
	if c.found.HasErrors() {
		return nil
	}
	var operands []hclsyntax.Expression
	switch expression := node.(type) {
	case *hclsyntax.ForExpr:
		c.loops, c.inLoop = c.loops+1, c.inLoop-1
		if span := node.Range(); c.loops > mostLoops || span.End.Byte-span.Start.Byte > longestLoop || c.inLoop > 0 {
			c.found = c.found.Append(problemAt(span, "a loop is too long, inside another, or one of too many; write its results out"))
		}
	case *hclsyntax.BinaryOpExpr:
		if expression.Op != hclsyntax.OpEqual && expression.Op != hclsyntax.OpNotEqual {
			operands = append(operands, expression.LHS, expression.RHS)
		}
	case *hclsyntax.UnaryOpExpr:
		operands = append(operands, expression.Val)
	case *hclsyntax.IndexExpr:
		operands = append(operands, expression.Key)
	}
	if slices.ContainsFunc(operands, func(operand hclsyntax.Expression) bool { return len(operand.Variables()) > 0 && c.inLoop > 0 }) {
		c.found = c.found.Append(problemAt(node.Range(), "a loop may not calculate; write its results out"))
	} else if slices.ContainsFunc(operands, func(operand hclsyntax.Expression) bool {
		value, bad := operand.Value(nil)
		return !bad.HasErrors() && outOfRange(value)
	}) {
		c.found = c.found.Append(problemAt(node.Range(), numberTooLarge))
	}
	return nil
}
