package contract_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

var module = os.DirFS("../..")

// eachSource visits the files of the product, without its tests and generated code.
func eachSource(t *testing.T, visit func(name string, file *ast.File)) {
	err := fs.WalkDir(module, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (name == "test" || name == "tools" || (name != "." && strings.HasPrefix(entry.Name(), "."))) {
			return fs.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || strings.HasPrefix(entry.Name(), "zz_") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.SkipObjectResolution)
		if err == nil {
			visit(name, file)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestExportedNamesStay(t *testing.T) {
	var lines []string
	eachSource(t, func(name string, file *ast.File) {
		if strings.HasPrefix(name, "internal/") || file.Name.Name == "main" {
			return
		}
		add := func(owner string, names ...*ast.Ident) {
			for _, n := range names {
				if n.IsExported() && (owner == "" || token.IsExported(owner)) {
					lines = append(lines, path.Dir(name)+" "+strings.TrimPrefix(owner+"."+n.Name, "."))
				}
			}
		}
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.FuncDecl:
				var receiver string
				if n.Recv != nil {
					receiver = strings.TrimPrefix(types.ExprString(n.Recv.List[0].Type), "*")
				}
				add(receiver, n.Name)
			case *ast.ValueSpec:
				add("", n.Names...)
			case *ast.TypeSpec:
				add("", n.Name)
				if s, ok := n.Type.(*ast.StructType); ok {
					for _, field := range s.Fields.List {
						add(n.Name.Name, field.Names...)
					}
				}
			default:
				return true
			}
			return false
		})
	})
	golden.Grows(t, "names.txt", lines)
}

// A reason is a constant that is named so.
func TestReasonsStayAndAreExplained(t *testing.T) {
	var manual []byte
	pages, _ := fs.Glob(module, "docs/*.md")
	for _, page := range pages {
		text, err := fs.ReadFile(module, page)
		if err != nil {
			t.Fatal(err)
		}
		manual = append(manual, text...)
	}
	var lines []string
	named := regexp.MustCompile(`^[Rr]eason[A-Z]`)
	eachSource(t, func(name string, file *ast.File) {
		ast.Inspect(file, func(n ast.Node) bool {
			if spec, ok := n.(*ast.ValueSpec); ok && len(spec.Values) == 1 && named.MatchString(spec.Names[0].Name) {
				if literal, ok := spec.Values[0].(*ast.BasicLit); ok {
					reason := strings.Trim(literal.Value, `"`)
					if lines = append(lines, reason); !strings.Contains(string(manual), "`"+reason+"`") {
						t.Errorf("%s: the manual does not explain the reason %s", name, reason)
					}
				}
			}
			return true
		})
	})
	golden.Grows(t, "reasons.txt", lines)
}
