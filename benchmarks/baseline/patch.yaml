# The apt module needs python3-apt, which the hosts lack.
- hosts: all
  serial: 1
  gather_facts: false
  tasks:
    - command: apt-get update
    - command: kubectl drain {{ inventory_hostname }} --ignore-daemonsets
      delegate_to: localhost
    - command: apt-get -y --with-new-pkgs upgrade
    - stat: {path: /run/reboot-required}
      register: flag
    - reboot:
      when: flag.stat.exists
    - command: kubectl uncordon {{ inventory_hostname }}
      delegate_to: localhost
