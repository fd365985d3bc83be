// Package config holds the manifests that install Quotient's API, rights and admission rules.
package config

import "embed"

// Manifests holds the folders crd, rbac and admission.
//
//go:embed crd rbac admission
var Manifests embed.FS
