"""Headless Chromium and Firefox, behind one interface."""

import json
import os
import shutil
import socket
import subprocess

from harness import PATIENCE, until

# WebDriver's codes for the keys.
KEYS = {"Tab": "\ue004", "Enter": "\ue007", "End": "\ue010", "Home": "\ue011", "Left": "\ue012", "Right": "\ue014"}


class Browser:
    def each(self, selector, expression="node.innerText"):
        """The expression's value for each element that matches and is shown."""
        return self.run(f"return [...document.querySelectorAll(arguments[0])].filter((node) => node.checkVisibility())"
                        f".map((node) => {expression})", selector)

    def shows(self, selector, text):
        try:
            until(lambda: any(text in shown for shown in self.each(selector)), f"{text!r} in {selector}")
        except AssertionError as error:
            raise AssertionError(f"{error}, on this page:\n{self.each('body')[0]}\n{self.complaints()}") from None

    def rows(self, section):
        return self.each(f"#{section} tbody tr", "[...node.cells].map((cell) => cell.innerText.trim())")


class Chromium(Browser):
    def __init__(self, berth):
        # Here, so that the other tests do not wait for it.
        from selenium import webdriver
        from selenium.webdriver.chrome.service import Service

        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium") or shutil.which("chromium-browser")
        for flag in ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking",
                     "disable-component-update", "disable-sync", "disable-dev-shm-usage", "hide-scrollbars",
                     "no-proxy-server", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                     f"user-data-dir={berth.folder}/chromium", *(["no-sandbox"] if os.geteuid() == 0 else [])]:
            options.add_argument(f"--{flag}")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        options.ignore_local_proxy_environment_variables()
        scratch = {name: str(berth.folder) for name in ("HOME", "TMPDIR")}
        service = Service(shutil.which("chromedriver"), env={**os.environ, **scratch})
        self.driver = webdriver.Chrome(service=service, options=options)
        self.emulate()

    def emulate(self, width=1280, height=900, scheme="light", scale=1):
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride",
                                    {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": width < 500})
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia",
                                    {"features": [{"name": "prefers-color-scheme", "value": scheme}]})

    def open(self, url):
        self.driver.get(url)

    def reload(self):
        self.driver.refresh()

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def press(self, key):
        self.driver.switch_to.active_element.send_keys(KEYS[key])

    def click(self, selector):
        self.driver.find_element("css selector", selector).click()

    def complaints(self):
        """Script errors and violations of the page's policy, since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]


class Firefox(Browser):
    """Debian has no geckodriver, so this speaks to Firefox as that would: in Marionette's length-prefixed JSON."""

    def __init__(self, berth):
        profile = berth.folder / "firefox"
        profile.mkdir()
        settings = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0,
                    "network.captive-portal-service.enabled": False, "network.connectivity-service.enabled": False,
                    "widget.gtk.overlay-scrollbars.enabled": True, "fission.autostart": False,
                    "dom.ipc.processPrelaunch.enabled": False}
        (profile / "user.js").write_text("".join(f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in settings.items()))
        subprocess.Popen([shutil.which("firefox-esr") or "firefox", "--headless", "--marionette", "--no-remote",
                          "--profile", profile], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                         env={**os.environ, "HOME": str(profile), "TMPDIR": str(profile),
                              "MOZ_REMOTE_ALLOW_SYSTEM_ACCESS": "1"})
        port = profile / "MarionetteActivePort"
        address = ("127.0.0.1", int(until(lambda: port.exists() and port.read_text(), "Firefox", 3 * PATIENCE)))
        self.link = berth.keep(berth.keep(socket.create_connection(address, 3 * PATIENCE)).makefile("rwb"))
        self.receive()
        self.ask("WebDriver:NewSession")
        self.ask("WebDriver:SetWindowRect", width=1400, height=1000)
        self.emulate()

    def receive(self):
        length = b"".join(iter(lambda: self.link.read(1) or b":", b":"))
        return json.loads(self.link.read(int(length)))

    def ask(self, command, **parameters):
        text = json.dumps([0, 1, command, parameters]).encode()
        self.link.write(b"%d:%s" % (len(text), text))
        self.link.flush()
        _, _, error, result = self.receive()
        assert not error, error
        return result

    def run_in_firefox_itself(self, script, *arguments):
        self.ask("Marionette:SetContext", value="chrome")
        result = self.run(script, *arguments)
        self.ask("Marionette:SetContext", value="content")
        return result

    def emulate(self, width=1280, height=900, scheme="light"):
        """A window cannot be as narrow as a phone, but the page's frame inside it can."""
        self.run_in_firefox_itself("""
            const [width, height, scheme] = arguments;
            const frame = gBrowser.selectedBrowser;
            frame.style.cssText = `width: ${width}px; max-width: ${width}px; max-height: ${height}px`;
            frame.browsingContext.prefersColorSchemeOverride = scheme;""", width, height, scheme)
        until(lambda: self.run("return [innerWidth, matchMedia('(prefers-color-scheme: dark)').matches]")
              == [width, scheme == "dark"])

    def open(self, url):
        self.ask("WebDriver:Navigate", url=url)
        self.emulate()

    def reload(self):
        self.ask("WebDriver:Refresh")

    def run(self, script, *arguments):
        return self.ask("WebDriver:ExecuteScript", script=script, args=arguments)["value"]

    def press(self, key):
        strokes = [{"type": kind, "value": KEYS[key]} for kind in ("keyDown", "keyUp")]
        self.ask("WebDriver:PerformActions", actions=[{"type": "key", "id": "keys", "actions": strokes}])

    def click(self, selector):
        [element] = self.ask("WebDriver:FindElement", using="css selector", value=selector)["value"].values()
        self.ask("WebDriver:ElementClick", id=element)

    def complaints(self):
        """The page's script errors and violations of its policy."""
        return self.run_in_firefox_itself("""
            return Services.console.getMessageArray().filter((each) => each instanceof Ci.nsIScriptError
              && each.flags === 0 && each.sourceName.startsWith("http://127.0.0.1")).map((each) => each.errorMessage)""")
