#cloud-config
package_update: true
packages: [openssh-server, python3]
