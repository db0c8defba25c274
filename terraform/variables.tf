variable "app_name" {
  description = "The application's name. It is part of the iprange pool's name."
  type        = string
  default     = "metallb"
}

variable "base" {
  description = "ubuntu@24.04, or ubuntu@22.04 for an application that began with the old charm."
  type        = string
  default     = "ubuntu@24.04"
}

variable "channel" {
  description = "The Charmhub channel."
  type        = string
  default     = "latest/edge"
}

variable "config" {
  description = "Charm options. Give structured values with yamlencode() or file()."
  type        = map(string)
  default     = {}
}

variable "constraints" {
  description = "Juju constraints. MetalLB's pods inherit tags and zones. A change replaces the application."
  type        = string
  default     = null
}

variable "model_uuid" {
  description = "The Kubernetes model to deploy to."
  type        = string
}

variable "revision" {
  description = "A charm revision, or null for the channel's newest."
  type        = number
  default     = null
}

variable "units" {
  description = "Charm units. One leads and the others stand by. With zero, MetalLB keeps running if a Service has an address."
  type        = number
  default     = 1
}
