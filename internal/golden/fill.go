package golden

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// samples are tried in turn on a type that reads itself.
var samples = []string{"2030-01-02T03:04:05Z", "192.0.2.1", "192.0.2.0/24", "1m0s", "1", "{}"}

// Filled returns a T in which every exported field is set. The values depend on the types alone.
func Filled[T any]() *T {
	value := new(T)
	fill(reflect.ValueOf(value).Elem(), nil)
	return value
}

// fill stops where a type is within itself, and at Kubernetes' own objects, which are not Berth's to pin.
func fill(v reflect.Value, within []reflect.Type) {
	if v.CanInterface() && v.Kind() != reflect.Pointer && readsItself(v) {
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString("text")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		v.SetInt(1)
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		v.SetUint(1)
	case reflect.Float32, reflect.Float64:
		v.SetFloat(0.5)
	case reflect.Pointer:
		if !slices.Contains(within, v.Type().Elem()) {
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem(), within)
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), within)
	case reflect.Map:
		key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key, within)
		fill(element, within)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, element)
	case reflect.Struct:
		if strings.HasPrefix(v.Type().PkgPath(), "k8s.io/") && v.Type().Name() == "ObjectMeta" {
			return
		}
		for field, inner := range v.Fields() {
			if field.IsExported() || (field.Anonymous && field.Type.Kind() == reflect.Struct) {
				fill(inner, append(within, v.Type()))
			}
		}
	default:
	}
}

func readsItself(v reflect.Value) bool {
	for _, sample := range samples {
		switch reader := v.Addr().Interface().(type) {
		case json.Unmarshaler:
			if reader.UnmarshalJSON([]byte(`"`+sample+`"`)) == nil || reader.UnmarshalJSON([]byte(sample)) == nil {
				return true
			}
		case encoding.TextUnmarshaler:
			if reader.UnmarshalText([]byte(sample)) == nil {
				return true
			}
		}
	}
	return false
}
