#!/bin/sh
# Installs this checkout as a service, on 64-bit Raspberry Pi OS or Debian.
set -eu
umask 022

print_usage() {
    cat <<END
Usage: sudo $0 [OPTION]... [-- SETUP_OPTION...]

With no option, it installs or upgrades, and keeps the configuration and the state.
At a terminal, a first installation or broker ends in \`hazecast-edge setup\`. So does one with options after --.
  --first-broker install Mosquitto, open it to the network, and generate a login for it
  --adopt FILE   take over this trial configuration and its state (default: hazecast.toml, if found)
  --retrain      also install the trainer, and retrain on this computer every week
  --remove       remove the program, but keep the configuration and the state
  --purge        remove those too
  --root DIR     work under DIR instead of /, and start nothing
END
}

exit_with_error() {
    echo "Error: $*" >&2
    exit 1
}

# Run a command only on the running system, never under --root.
run_unless_staged() {
    [ -n "$root" ] || "$@"
}

check_system() {
    # Not uname: 32-bit Raspberry Pi OS runs on a 64-bit kernel.
    [ "$(getconf LONG_BIT)" = 64 ] ||
        exit_with_error "This system is 32-bit, and ONNX Runtime exists only for 64-bit ones." \
            "Install the 64-bit Raspberry Pi OS, which runs on a Pi 3, a Zero 2 W and anything newer."
}

ask_confirmation() {
    printf '%s [y/N]: ' "$1"
    read -r answer && case $answer in [yY]*) ;; *) false ;; esac
}

# Set $trial_config and $first_broker, and refuse any conflict before the slow build.
plan_installation() {
    if [ -n "$trial_config" ] && [ -z "$is_first" ]; then
        exit_with_error "--adopt would replace $etc/site.toml. Move that file away first."
    elif [ -n "$is_first" ] && [ -z "$root" ]; then
        for file in "$PWD/hazecast.toml" "$checkout/hazecast.toml"; do
            [ -n "$trial_config" ] || [ ! -f "$file" ] || trial_config=$file
        done
        if [ -t 0 ] && [ -z "$trial_config$first_broker$has_setup_options" ] && [ ! -d "$mosquitto" ] &&
            ask_confirmation "Sensors publish to an MQTT broker. If you have none, install one on this computer?"; then
            first_broker=yes
        fi
    fi
    if [ -n "$first_broker" ] && { [ -e "$mosquitto/passwords" ] || [ -e "$mosquitto/conf.d/home.conf" ] ||
        grep -qsE '^\s*(listener|port|password_file)\s' "$mosquitto/mosquitto.conf" "$mosquitto"/conf.d/*.conf ||
        grep -qs '^HAZECAST_MQTT_' "$etc/secrets.env"; }; then
        exit_with_error "A broker or its login is already configured in $mosquitto or $etc/secrets.env." \
            "Run this without --first-broker."
    fi
}

# Install into the unused slot, so that a failure leaves the running version intact.
build_environment() {
    [ "$(readlink "$opt/current")" = a ] && slot=b old_slot=a || slot=a old_slot=b
    rm -rf "${opt:?}/$slot"
    trap 'rm -rf "${opt:?}/$slot"; echo "Nothing was installed or changed." >&2' EXIT
    trap 'exit 1' HUP INT TERM
    echo "Installing from $checkout. On a Pi this takes some minutes."
    "$python" -m venv "$opt/$slot"
    (cd "$checkout" && "$opt/$slot/bin/pip" install -q --no-cache-dir --disable-pip-version-check \
        -c constraints.txt ".${retrain:+[train]}")
    "$opt/$slot/bin/python" -I - "$etc/site.toml" <<'END' || exit_with_error "The new version does not work here."
import pathlib, sys
from hazecast_edge.config.loader import load_config
from hazecast_edge.common.errors import UserError
from hazecast_edge.inference.model_file import load_model
try:
    file = pathlib.Path(sys.argv[1])
    load_model(load_config(file if file.exists() else None).model)
except UserError as error:
    sys.exit(str(error))
END
    sync -f "$opt"
    trap - EXIT
    ln -sfn "$slot" "$opt/next"
    mv -T "$opt/next" "$opt/current"
}

add_service() {
    install -D -m 644 "$deploy/systemd/$1.service" "$units/$1.service"
    install -D -m 644 "$deploy/systemd/sandbox.conf" "$units/$1.service.d/10-sandbox.conf"
}

adopt_trial() {
    trial_home=$HOME
    [ -z "${SUDO_USER:-}" ] || trial_home=$(getent passwd "$SUDO_USER" | cut -d: -f6)
    # Offer a retry, since running the installer again would repeat the slow build.
    until HOME=$trial_home "$opt/current/bin/python" -I -m hazecast_edge.cli._setup.adoption \
        "$trial_config" "$etc/site.toml" "$root/var/lib/hazecast"; do
        { [ -t 0 ] && ask_confirmation "Try adopting $trial_config again?"; } ||
            exit_with_error "The service is not installed. Fix that or move $trial_config away, and run this again."
    done
    if [ -d "$etc/adopted" ]; then
        run_unless_staged chgrp -R hazecast "$etc/adopted"
        run_unless_staged chmod -R g+rX "$etc/adopted"
    fi
}

add_first_broker() {
    run_unless_staged apt-get update -qq
    run_unless_staged apt-get install -qq -y mosquitto mosquitto-clients
    mkdir -p "$mosquitto/conf.d"
    password=$(od -An -N10 -tx1 /dev/urandom | tr -d ' \n')
    # Hash the file in place, because `ps` would show a password on a command line.
    (umask 077 && echo "home:$password" >"$mosquitto/passwords" && mosquitto_passwd -U "$mosquitto/passwords")
    run_unless_staged chown mosquitto: "$mosquitto/passwords"
    printf "\nHAZECAST_MQTT_USERNAME='home'\nHAZECAST_MQTT_PASSWORD='%s'\n" "$password" >>"$etc/secrets.env"
    printf 'listener 1883\nallow_anonymous false\npassword_file %s\n' "$mosquitto/passwords" >"$mosquitto/conf.d/home.conf"
    run_unless_staged systemctl restart mosquitto.service
    # Not NAME.local: much firmware cannot resolve it, and Debian announces it only with Avahi.
    address=$(hostname -I | cut -d' ' -f1)
    echo "Give your sensors the broker ${address:-$(uname -n)}, port 1883, user home, password $password"
    echo "That login is also in $etc/secrets.env."
}

add_agent() {
    mkdir -p "$etc" "$root/etc/sysusers.d"
    echo 'u hazecast - "Hazecast" /var/lib/hazecast' >"$root/etc/sysusers.d/hazecast.conf"
    systemd-sysusers --root="$root/" hazecast.conf
    [ -z "$trial_config" ] || adopt_trial
    [ -e "$etc/site.toml" ] || install -m 644 "$deploy/site.toml" "$etc"
    [ -e "$etc/secrets.env" ] || install -m 600 "$deploy/systemd/secrets.env" "$etc"
    [ -z "$first_broker" ] || add_first_broker
    install -D "$deploy/systemd/wrapper" "$bin/hazecast-edge"
    add_service hazecast
    systemctl -q --root="$root/" enable hazecast.service
    # By default Mosquitto holds only 1,000 readings for an absent agent.
    if [ -d "${broker_conf%/*}" ] && [ ! -e "$broker_conf" ]; then
        install -m 644 "$deploy/mosquitto/hazecast.conf" "$broker_conf"
        run_unless_staged systemctl try-reload-or-restart mosquitto.service || true
    fi
}

add_retraining() {
    # The wrapper of version 0.1.0 kept the releases of `sudo hazecast` apart from the timer's. Merge them once.
    old_record=$root/root/.local/state/hazecast-operator
    if [ -d "$old_record" ] && grep -qsF '!= hazecast-edge ]' "$bin/hazecast"; then
        mkdir -p "$root/var/lib" # absent under --root
        cp -a -u "$old_record" "$root/var/lib/"
    fi
    install "$deploy/systemd/wrapper" "$bin/hazecast"
    [ -e "$etc/signing.key" ] || "$opt/current/bin/hazecast" keygen --out "$etc" >/dev/null
    if ! grep -q '^[^#]*updates' "$etc/site.toml"; then
        printf '\n[updates]\ntrust = ["signing.pub"]\n' >>"$etc/site.toml"
    elif ! grep -q '^[^#]*signing\.pub' "$etc/site.toml"; then
        echo "Add \"signing.pub\" to trust under [updates] in $etc/site.toml, or new models are refused."
    fi
    add_service hazecast-retrain
    install -m 644 "$deploy/systemd/hazecast-retrain.timer" "$units"
    systemctl -q --root="$root/" enable hazecast-retrain.timer
}

start_units() {
    run_unless_staged systemctl "$1" hazecast.service ${retrain:+hazecast-retrain.timer} ||
        exit_with_error "The agent is installed, but did not start. See: sudo journalctl -u hazecast"
}

install_all() {
    check_system
    plan_installation
    python=$("$deploy/find-python.sh" "$opt/python" "$(run_unless_staged echo --for-service)")
    [ ! -e "$units/hazecast-retrain.timer" ] || retrain=yes
    build_environment
    add_agent
    [ -z "$retrain" ] || add_retraining
    run_unless_staged systemctl daemon-reload
    # A first agent starts only after `setup`, because its first start fixes the state's hour grid.
    [ -n "$is_first" ] || start_units restart
    rm -rf "${opt:?}/$old_slot"
    cat <<END
Installed $("$opt/current/bin/hazecast-edge" --version).
  Configuration  $etc/site.toml, then: sudo systemctl restart hazecast
  Add sensors    sudo hazecast-edge setup
  Status         sudo hazecast-edge status

END
    setup_status=0
    if [ -n "$has_setup_options" ] || { [ -n "$is_first$first_broker" ] && [ -t 0 ]; }; then
        trap : INT # Ctrl-C only ends the scan for sensors
        HAZECAST_CONFIG=$etc/site.toml "$bin/hazecast-edge" setup "$@" || setup_status=$?
    else
        echo "By default, the page is at http://127.0.0.1:8096/ on this computer."
    fi
    start_units start
    [ "$setup_status" = 0 ] || exit_with_error "The agent is installed, but its setup failed. Run: sudo hazecast-edge setup"
}

remove_all() {
    for unit in hazecast-retrain.timer hazecast-retrain.service hazecast.service; do
        [ -e "$units/$unit" ] || continue
        run_unless_staged systemctl stop "$unit"
        systemctl -q --root="$root/" disable "$unit"
        rm -f "$units/$unit" "$units/$unit.d/10-sandbox.conf"
        rmdir "$units/$unit.d" 2>/dev/null || true
    done
    run_unless_staged systemctl daemon-reload
    rm -rf "$opt" "$bin/hazecast-edge" "$bin/hazecast" "$root/var/cache/hazecast" \
        "$root/var/lib/systemd/timers/stamp-hazecast-retrain.timer"
    if [ "$action" = --purge ]; then
        rm -rf "$etc" "$broker_conf" "$root/etc/sysusers.d/hazecast.conf" "$units"/hazecast*.d \
            "$root/var/lib/hazecast" "$root/var/lib/hazecast-operator"
        echo "Removed Hazecast, with its configuration and its state. The locked user hazecast remains."
    else
        echo "Removed Hazecast. $etc and $root/var/lib/hazecast are kept; --purge removes them."
    fi
}

action='' retrain='' root='' first_broker='' trial_config='' has_setup_options='' is_first=''
while [ $# -gt 0 ]; do
    case $1 in
    --retrain) retrain=yes ;;
    --first-broker) first_broker=yes ;;
    --adopt)
        [ -f "${2:-}" ] || exit_with_error "--adopt needs an existing configuration file."
        trial_config=$2 && shift
        ;;
    --) has_setup_options=yes && shift && break ;;
    --remove | --purge) action=$1 ;;
    --root)
        [ -d "${2:-}" ] || exit_with_error "--root needs an existing directory."
        root=$(realpath "$2") && root=${root%/} && shift
        ;;
    -h | --help) print_usage && exit ;;
    *) print_usage >&2 && exit 2 ;;
    esac
    shift
done

deploy=$(dirname "$(realpath "$0")")
checkout=$(dirname "$deploy")
opt=$root/opt/hazecast etc=$root/etc/hazecast bin=$root/usr/local/bin units=$root/etc/systemd/system
mosquitto=$root/etc/mosquitto
broker_conf=$mosquitto/conf.d/hazecast.conf
[ -e "$etc/site.toml" ] || is_first=yes

run_unless_staged [ "$(id -u)" = 0 ] || exit_with_error "This needs root. Run: sudo $0"
run_unless_staged [ -d /run/systemd/system ] || exit_with_error "systemd is not running here. docs/deploy.md shows the container."
if [ -n "$action" ]; then remove_all; else install_all "$@"; fi
