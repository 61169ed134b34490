<?php

spin();
