package main

import (
	"maps"
	"slices"
	"strings"
)

// schema is a JSON Schema.
type schema map[string]any

// object rejects unknown keys by requiring an impossible value of them, so that Helm's error names the place and the valid keys.
// The error for "additionalProperties: false" lacks the keys, and the one for propertyNames names a wrong place.
func object(fields map[string]schema) schema {
	refusal := "left out, since there is no such key; the keys there are: " + strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
	return schema{"type": "object", "properties": fields, "additionalProperties": schema{"const": refusal}}
}

func oneOf[T ~string](choices ...T) schema { return schema{"enum": choices} }
func matching(pattern string) schema       { return schema{"type": "string", "pattern": pattern} }
func between(least, most int) schema {
	return schema{"type": "integer", "minimum": least, "maximum": most}
}
func listOf(item schema) schema { return schema{"type": "array", "items": item} }
func mapOf(item schema) schema  { return schema{"type": "object", "additionalProperties": item} }

// orInteger accepts a string with this pattern or an integer, since YAML and --set turn digits into one.
func orInteger(pattern string) schema {
	return schema{"type": []string{"string", "integer"}, "pattern": pattern, "minimum": 1}
}

const (
	namePattern   = `[a-z0-9]([-.a-z0-9]*[a-z0-9])?`
	amountPattern = `[0-9]*\.?[0-9]+([mkMGT]|[KMGT]i)?`
	tagPattern    = `^(\w[\w.-]{0,127})?$`
)

var (
	boolean    = schema{"type": "boolean"}
	text       = schema{"type": "string"}
	anyObject  = schema{"type": "object"}
	port       = between(1024, 65535)
	name       = matching("^" + namePattern + "$")
	maybeName  = matching("^(" + namePattern + ")?$")
	hostPath   = matching(`^/`)
	maybePath  = matching(`^(/|$)`)
	repository = matching(`^[a-zA-Z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)*/?$`)
	flags      = listOf(matching(`^-`))

	// The templates check these, and can say more than a pattern.
	model, digest, resourceName = text, text, text

	quantities = mapOf(schema{"type": []string{"string", "number"}, "pattern": "^" + amountPattern + "$"})
	resources  = object(map[string]schema{"requests": quantities, "limits": quantities})
	toleration = object(map[string]schema{
		"key": text, "operator": oneOf("Exists", "Equal"), "value": text, "tolerationSeconds": {"type": "integer"},
		"effect": oneOf("", "NoSchedule", "PreferNoSchedule", "NoExecute"),
	})
	affinity = object(map[string]schema{"nodeAffinity": anyObject, "podAffinity": anyObject, "podAntiAffinity": anyObject})
	peers    = listOf(object(map[string]schema{"ipBlock": anyObject, "namespaceSelector": anyObject, "podSelector": anyObject}))
)
